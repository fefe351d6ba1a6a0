#include "tests/hip_standin/code_object.hpp"

#include <elf.h>

#include <array>
#include <cstring>
#include <nlohmann/json.hpp>

namespace standin {
namespace {

template <class T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

std::string padded(std::string bytes, std::size_t multiple) {
  bytes.resize((bytes.size() + multiple - 1) / multiple * multiple);
  return bytes;
}

// The host's code has no registers to count.
std::string metadata_note(const Target& target, const Module& module) {
  nlohmann::json metadata{{"amdhsa.version", {1, 2}},
                          {"amdhsa.target", "amdgcn-amd-amdhsa--" + std::string{target.name}},
                          {"amdhsa.kernels", nlohmann::json::array()}};
  for (const auto& [name, kernel] : module.kernels) {
    auto arguments = nlohmann::json::array();
    for (int i = 0, offset = 0; i < kernel->argument_count; ++i) {
      const auto bytes = static_cast<int>(kernel->argument_bytes[i]);
      const int alignment = std::min(bytes & -bytes, 8);
      offset = (offset + alignment - 1) / alignment * alignment;
      arguments.push_back({{".offset", offset}, {".size", bytes}, {".value_kind", "by_value"}});
      offset += bytes;
    }
    metadata["amdhsa.kernels"].push_back({{".name", name},
                                          {".args", arguments},
                                          {".vgpr_count", 1},
                                          {".sgpr_count", 1},
                                          {".group_segment_fixed_size", module.static_shared_bytes()},
                                          {".private_segment_fixed_size", 0},
                                          {".max_flat_workgroup_size", kernel->max_threads},
                                          {".wavefront_size", target.wave_size}});
  }
  std::string packed;
  nlohmann::json::to_msgpack(metadata, packed);
  constexpr Elf64_Word amdgpu_metadata = 32;
  const Elf64_Nhdr header{sizeof("AMDGPU"), static_cast<Elf64_Word>(packed.size()), amdgpu_metadata};
  return bytes_of(header) + padded("AMDGPU", 8) + padded(packed, 4);
}

}  // namespace

std::string make_code_object(const Target& target, const Module& module, std::string_view library) {
  std::string file(sizeof(Elf64_Ehdr) + sizeof(Elf64_Phdr), '\0');
  const auto append = [&](Elf64_Word name, Elf64_Word type, std::string_view bytes) {
    const Elf64_Shdr section{.sh_name = name,
                             .sh_type = type,
                             .sh_offset = file.size(),
                             .sh_size = bytes.size(),
                             .sh_addralign = 4};
    file = padded(file.append(bytes), 8);
    return section;
  };
  using namespace std::string_view_literals;
  const std::array sections{Elf64_Shdr{}, append(1, SHT_NOTE, metadata_note(target, module)),
                            append(7, SHT_PROGBITS, library),
                            append(13, SHT_STRTAB, "\0.note\0.host\0.shstrtab\0"sv)};

  constexpr unsigned char hsa_abi = 64;
  constexpr unsigned char code_object_version_5 = 3;
  const Elf64_Ehdr header{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT,
                                      hsa_abi, code_object_version_5},
                          .e_type = ET_DYN,
                          .e_machine = EM_AMDGPU,
                          .e_version = EV_CURRENT,
                          .e_phoff = sizeof(Elf64_Ehdr),
                          .e_shoff = file.size(),
                          .e_flags = target.elf_machine,
                          .e_ehsize = sizeof(Elf64_Ehdr),
                          .e_phentsize = sizeof(Elf64_Phdr),
                          .e_phnum = 1,
                          .e_shentsize = sizeof(Elf64_Shdr),
                          .e_shnum = sections.size(),
                          .e_shstrndx = sections.size() - 1};
  const Elf64_Phdr note{
      .p_type = PT_NOTE, .p_offset = sections[1].sh_offset, .p_filesz = sections[1].sh_size, .p_align = 4};
  return file.replace(0, sizeof(header) + sizeof(note), bytes_of(header) + bytes_of(note)) +
         bytes_of(sections);
}

}  // namespace standin
