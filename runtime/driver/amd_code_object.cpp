#include "runtime/driver/amd_code_object.hpp"

#include <elf.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "spaces/support/error.hpp"

namespace tb {
namespace {

[[noreturn]] void malformed(std::string_view cause) {
  fail(ErrorKind::failure, "not an AMD code object: {}", cause);
}

std::string_view slice(std::string_view bytes, std::uint64_t offset, std::uint64_t count) {
  if (offset > bytes.size() || count > bytes.size() - offset) malformed("it is cut short");
  return bytes.substr(offset, count);
}

template <class T>
T read(std::string_view bytes, std::uint64_t offset) {
  T value;
  std::memcpy(&value, slice(bytes, offset, sizeof(T)).data(), sizeof(T));
  return value;
}

std::string_view find_metadata(std::string_view bytes, const Elf64_Ehdr& header) {
  constexpr Elf64_Word amdgpu_metadata = 32;
  const auto padded = [](std::uint64_t size) { return (size + 3) / 4 * 4; };
  for (std::uint64_t index = 0; index < header.e_phnum; ++index) {
    const auto segment = read<Elf64_Phdr>(bytes, header.e_phoff + index * sizeof(Elf64_Phdr));
    if (segment.p_type != PT_NOTE) continue;
    const std::string_view notes = slice(bytes, segment.p_offset, segment.p_filesz);
    for (std::uint64_t offset = 0; offset < notes.size();) {
      const auto note = read<Elf64_Nhdr>(notes, offset);
      const std::string_view owner = slice(notes, offset + sizeof(note), note.n_namesz);
      offset += sizeof(note) + padded(note.n_namesz);
      if (note.n_type == amdgpu_metadata && owner.starts_with("AMDGPU"))
        return slice(notes, offset, note.n_descsz);
      offset += padded(note.n_descsz);
    }
  }
  malformed("it has no AMDGPU note");
}

AmdKernel read_kernel(const nlohmann::json& entry) {
  AmdKernel kernel{.registers = entry.at(".vgpr_count"),
                   .scalar_registers = entry.at(".sgpr_count"),
                   .shared_bytes = entry.at(".group_segment_fixed_size"),
                   .scratch_bytes = entry.at(".private_segment_fixed_size"),
                   .spilled_registers = entry.value(".vgpr_spill_count", 0),
                   .max_threads = entry.at(".max_flat_workgroup_size")};
  for (const auto& argument : entry.value(".args", nlohmann::json::array())) {
    if (argument.at(".value_kind").get<std::string>().starts_with("hidden_")) continue;
    kernel.argument_bytes.push_back(argument.at(".size"));
    kernel.argument_offsets.push_back(argument.value(".offset", 0U));
  }
  return kernel;
}

}  // namespace

AmdCodeObject read_amd_code_object(std::string_view bytes) {
  const auto header = read<Elf64_Ehdr>(bytes, 0);
  if (!bytes.starts_with(ELFMAG) || header.e_machine != EM_AMDGPU) malformed("it is no ELF file for AMDGPU");
  AmdCodeObject object{.version =
                           header.e_ident[EI_ABIVERSION] + 2};  // ABI version 0 is code object version 2
  try {
    const auto metadata = nlohmann::json::from_msgpack(find_metadata(bytes, header));
    for (const auto& entry : metadata.at("amdhsa.kernels"))
      object.kernels[entry.at(".name")] = read_kernel(entry);
  } catch (const nlohmann::json::exception& error) {
    malformed(error.what());
  }
  return object;
}

}  // namespace tb
