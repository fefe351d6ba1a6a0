#include "tests/hip_standin/module.hpp"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <stdexcept>

namespace standin {
namespace {

template <class T>
T read(const char* bytes, std::size_t offset) {
  T value;
  std::memcpy(&value, bytes + offset, sizeof(T));
  return value;
}

Elf64_Shdr section(const char* elf, std::size_t index) {
  return read<Elf64_Shdr>(elf, read<Elf64_Ehdr>(elf, 0).e_shoff + index * sizeof(Elf64_Shdr));
}

const char* section_name(const char* elf, std::size_t index) {
  return elf + section(elf, read<Elf64_Ehdr>(elf, 0).e_shstrndx).sh_offset + section(elf, index).sh_name;
}

// 0, the null section, if there is none of that name.
std::size_t find_section(const char* elf, std::string_view name) {
  for (std::size_t index = 1; index < read<Elf64_Ehdr>(elf, 0).e_shnum; ++index) {
    if (section_name(elf, index) == name) return index;
  }
  return 0;
}

}  // namespace

Module::Module(std::string_view library) : descriptor_(::memfd_create("standin", MFD_CLOEXEC)) {
  if (::write(descriptor_, library.data(), library.size()) == std::ssize(library)) {
    handle_ = ::dlopen(("/proc/self/fd/" + std::to_string(descriptor_)).c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  const link_map* map = nullptr;
  if (handle_ == nullptr || ::dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) {
    ::close(descriptor_);
    const char* cause = ::dlerror();
    throw std::runtime_error{cause != nullptr ? cause : "no room for a module"};
  }

  const char* elf = library.data();
  const Elf64_Shdr symbols = section(elf, find_section(elf, ".symtab"));
  const std::size_t shared_section = find_section(elf, ".sbss");
  image = {map->l_addr, 0};
  for (std::size_t offset = 0; offset < symbols.sh_size; offset += sizeof(Elf64_Sym)) {
    const auto symbol = read<Elf64_Sym>(elf, symbols.sh_offset + offset);
    const std::string_view name = elf + section(elf, symbols.sh_link).sh_offset + symbol.st_name;
    const std::uintptr_t address = map->l_addr + symbol.st_value;
    if (ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT) continue;
    if (constexpr std::string_view prefix = "standin_kernel_"; name.starts_with(prefix)) {
      kernels.emplace(name.substr(prefix.size()), reinterpret_cast<const Kernel*>(address));
    }
    if (constexpr std::string_view prefix = "standin_variable_"; name.starts_with(prefix)) {
      const auto* ends = reinterpret_cast<const std::uintptr_t*>(address);
      variables.emplace(name.substr(prefix.size()), Range{ends[0], ends[1] - ends[0]});
    }
    if (name == "standin_state") state = reinterpret_cast<State*>(address);
    if (name == "standin_dynamic_shared") {
      dynamic_shared = address;
    } else if (symbol.st_shndx == shared_section) {
      shared.push_back({address, symbol.st_size});
    }
    image.bytes = std::max(image.bytes, symbol.st_value + symbol.st_size);
  }
  const Elf64_Shdr all_shared = section(elf, shared_section);
  shared_area = {map->l_addr + all_shared.sh_addr, all_shared.sh_size};
}

Module::~Module() {
  ::dlclose(handle_);
  ::close(descriptor_);
}

int Module::static_shared_bytes() const {
  std::size_t bytes = 0;
  for (const Range& variable : shared) bytes += variable.bytes;
  return static_cast<int>(bytes);
}

CodeObject read_code_object(const void* image) {
  const auto* elf = static_cast<const char*>(image);
  if (std::strncmp(elf, ELFMAG, SELFMAG) != 0) return {};
  const Elf64_Shdr host = section(elf, find_section(elf, ".host"));
  return {read<Elf64_Ehdr>(elf, 0).e_flags & 0xff, {elf + host.sh_offset, host.sh_size}};
}

}  // namespace standin
