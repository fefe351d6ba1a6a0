#include "tuner/compile/signatures.hpp"

#include <elf.h>

#include <cstring>
#include <map>

#include "runtime/driver/amd_code_object.hpp"
#include "runtime/launch/plan.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

using Signatures =
    std::map<std::string, std::vector<std::uint32_t>>;  // the bytes of each kernel's parameters

template <class T>
T read_at(std::string_view bytes, std::uint64_t offset) {
  if (offset > bytes.size() || sizeof(T) > bytes.size() - offset) reject("its code object is cut short");
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

class ElfFile {
 public:
  explicit ElfFile(std::string_view bytes) : bytes_(bytes), header_(read_at<Elf64_Ehdr>(bytes, 0)) {
    for (std::uint64_t index = 0; index < header_.e_shnum; ++index)
      sections_.push_back(read_at<Elf64_Shdr>(bytes, header_.e_shoff + index * sizeof(Elf64_Shdr)));
  }

  [[nodiscard]] std::string_view section_named(std::string_view name) const {
    for (const Elf64_Shdr& section : sections_) {
      if (text_at(header_.e_shstrndx, section.sh_name) == name) return content_of(section);
    }
    return {};
  }

  template <class Entry, class Visit>
  void for_each(Elf64_Word type, const Visit& visit) const {
    for (const Elf64_Shdr& section : sections_) {
      for (std::uint64_t at = 0; section.sh_type == type && at < section.sh_size; at += sizeof(Entry))
        visit(read_at<Entry>(content_of(section), at), section);
    }
  }

  [[nodiscard]] std::string text_at(std::size_t section, std::size_t offset) const {
    const std::string_view text = content_of(sections_.at(section)).substr(offset);
    return std::string{text.substr(0, text.find('\0'))};
  }

  // As the library would have it in memory, before it is relocated.
  template <class T>
  [[nodiscard]] T value_at(std::uint64_t address) const {
    for (const Elf64_Shdr& section : sections_) {
      if ((section.sh_flags & SHF_ALLOC) != 0 && section.sh_type != SHT_NOBITS &&
          address - section.sh_addr < section.sh_size)
        return read_at<T>(content_of(section), address - section.sh_addr);
    }
    return {};
  }

 private:
  [[nodiscard]] std::string_view content_of(const Elf64_Shdr& section) const {
    return bytes_.substr(section.sh_offset, section.sh_size);
  }

  std::string_view bytes_;
  Elf64_Ehdr header_;
  std::vector<Elf64_Shdr> sections_;
};

// Each kernel exports a function and a pointer to its parameters' sizes, which end with 0
// (kernels/prelude/cpu.h).
Signatures cpu_signatures(const ElfFile& file) {
  constexpr std::string_view prefix = "tunebook_kernel_";
  Signatures kernels;
  file.for_each<Elf64_Sym>(SHT_DYNSYM, [&](const Elf64_Sym& symbol, const Elf64_Shdr& table) {
    const std::string name = file.text_at(table.sh_link, symbol.st_name);
    if (!name.starts_with(prefix)) return;
    const std::uint64_t pointer = symbol.st_value + sizeof(std::uint64_t);
    auto address = file.value_at<std::uint64_t>(pointer);
    file.for_each<Elf64_Rela>(SHT_RELA, [&](const Elf64_Rela& relocation, const Elf64_Shdr&) {
      if (relocation.r_offset == pointer) address = static_cast<std::uint64_t>(relocation.r_addend);
    });
    auto& sizes = kernels[name.substr(prefix.size())];
    while (const auto bytes = file.value_at<std::uint32_t>(address + 4 * sizes.size()))
      sizes.push_back(bytes);
  });
  return kernels;
}

// The section .nv.info.NAME is a list of attributes, among them one for each parameter. `cuobjdump -elf`
// prints them.
Signatures cuda_signatures(const ElfFile& file) {
  constexpr std::uint8_t is_entry = 0x10, has_payload = 4, parameter_info = 0x17;
  struct Attribute {
    std::uint8_t format, kind;
    std::uint16_t length;
  };
  struct Parameter {
    std::uint32_t index;
    std::uint16_t ordinal, offset;
    std::uint32_t flags : 18, bytes : 14;
  };
  Signatures kernels;
  file.for_each<Elf64_Sym>(SHT_SYMTAB, [&](const Elf64_Sym& symbol, const Elf64_Shdr& table) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || (symbol.st_other & is_entry) == 0) return;
    const std::string name = file.text_at(table.sh_link, symbol.st_name);
    const std::string_view info = file.section_named(".nv.info." + name);
    auto& sizes = kernels[name];
    for (std::size_t at = 0; at < info.size(); at += sizeof(Attribute)) {
      const auto attribute = read_at<Attribute>(info, at);
      if (attribute.format != has_payload) continue;
      if (attribute.kind == parameter_info) {
        const auto parameter = read_at<Parameter>(info, at + sizeof(Attribute));
        sizes.resize(std::max<std::size_t>(sizes.size(), parameter.ordinal + 1));
        sizes[parameter.ordinal] = parameter.bytes;
      }
      at += attribute.length;
    }
  });
  return kernels;
}

Signatures signatures_in(std::string_view object, Backend backend) {
  if (backend == Backend::cpu) return cpu_signatures(ElfFile{object});
  if (backend == Backend::cuda) return cuda_signatures(ElfFile{object});
  Signatures kernels;
  for (auto& [name, kernel] : read_amd_code_object(object).kernels)
    kernels[name] = std::move(kernel.argument_bytes);
  return kernels;
}

}  // namespace

std::optional<std::string> find_misfit(const Problem& problem, const Config& config,
                                       std::string_view object) {
  const Variant& variant = problem.definition().variants[config.variant];
  if (variant.is_library()) return std::nullopt;
  try {
    const std::vector<std::string> wanted = kernel_names(problem.definition(), config);
    const Manifest manifest{object, wanted};
    std::vector<std::vector<std::uint32_t>> parameters(wanted.size());
    for (std::size_t index = 0; index < wanted.size(); ++index) {
      const Manifest::Kernel& kernel = manifest.kernels[index];
      if (kernel.symbol.empty()) continue;
      const Signatures kernels = signatures_in(manifest.objects[kernel.object], problem.device().backend);
      if (!kernels.contains(kernel.symbol)) {
        std::vector<std::string> names;
        for (const auto& [name, sizes] : kernels) names.push_back(name);
        reject("its code object has no kernel {}, only {}", quote(wanted[index]),
               names.empty() ? "other code" : join_words(names));
      }
      parameters[index] = kernels.at(kernel.symbol);
    }
    for (const Step& step : manifest.complete(problem.launch(config)).steps)
      check_signature(wanted[step.kernel], parameters[step.kernel], step);
  } catch (const Error& error) {
    return error.what();
  }
  return std::nullopt;
}

}  // namespace tb
