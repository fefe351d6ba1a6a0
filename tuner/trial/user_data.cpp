#include "tuner/trial/user_data.hpp"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/launch/element.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/hash.hpp"
#include "tuner/files.hpp"
#include "tuner/import/npy.hpp"

namespace tb {
namespace {

constexpr std::size_t max_npy_bytes = std::size_t{64} << 30;

// The nearest type that NumPy has.
DataType numpy_type(DataType type) {
  if (type == DataType::i4) return DataType::i8;
  return type == DataType::bf16 || (!is_integer(type) && bits_of(type) == 8) ? DataType::f32 : type;
}

// Calls `copy` with the place of each row among the elements of a dense array, and among the tensor's.
template <class Copy>
void for_each_row(const Operand& tensor, const Copy& copy) {
  std::size_t rows = tensor.bytes == 0 ? 0 : 1;
  for (std::size_t axis = 0; axis + 1 < tensor.extents.size(); ++axis) rows *= tensor.extents[axis];
  const auto length = static_cast<std::size_t>(tensor.extents.back());
  for (std::size_t row = 0; row < rows; ++row) {
    std::size_t offset = 0;
    for (std::size_t axis = tensor.extents.size() - 1, rest = row; axis-- > 0; rest /= tensor.extents[axis])
      offset += rest % tensor.extents[axis] * tensor.strides[axis];
    copy(row * length, offset, length);
  }
}

std::string lay_out(const std::string& array, DataType type, const Operand& tensor) {
  const std::string dense = convert(array, type, tensor.type);
  std::string memory(tensor.bytes, static_cast<char>(GuardedBuffer::guard_byte));
  const std::size_t width = element_bytes(tensor.type);
  for_each_row(tensor, [&](std::size_t from, std::size_t to, std::size_t count) {
    if (tensor.type != DataType::i4)
      return void(std::memcpy(&memory[to * width], &dense[from * width], count * width));
    for (const std::size_t end = to + count; to < end; ++from, ++to) {
      const std::size_t shift = to % 2 * 4;
      memory[to / 2] = static_cast<char>((memory[to / 2] & ~(15 << shift)) | (dense[from] & 15) << shift);
    }
  });
  return memory;
}

std::string gather(const std::string& memory, const Operand& tensor) {
  std::string dense;
  dense.reserve(memory.size());
  const std::size_t width = element_bytes(tensor.type);
  for_each_row(tensor, [&](std::size_t /*place*/, std::size_t from, std::size_t count) {
    if (tensor.type != DataType::i4) return void(dense.append(memory, from * width, count * width));
    for (const std::size_t end = from + count; from < end; ++from)
      dense += static_cast<char>(memory[from / 2] >> (from % 2 * 4) & 15);
  });
  return convert(dense, tensor.type, numpy_type(tensor.type));
}

Json describe_tensor(const Operand& tensor) {
  return {
      {"name", tensor.argument->name}, {"type", name_of(numpy_type(tensor.type))}, {"shape", tensor.extents}};
}

// A function may ask for the dims, the options and the scalars by their names. An absent tensor is None.
Json call_of(const Problem& problem, const std::filesystem::path& function) {
  Json values = to_json(problem.definition(), problem.shape());
  const std::vector<TestData> data = problem.test_data();
  for (std::size_t index = 0; const Operand& operand : problem.operands()) {
    const std::uint64_t bits = data[index++].scalar_bits;
    const double real = decode(operand.type, bits);
    if (operand.argument->is_tensor && operand.present) continue;
    values[operand.argument->name] = operand.argument->is_tensor   ? Json{}
                                     : !is_integer(operand.type)   ? Json(real)
                                     : bits_of(operand.type) == 64 ? Json(static_cast<std::int64_t>(bits))
                                                                   : Json(static_cast<std::int64_t>(real));
  }
  return {{"function", function},
          {"values", values.is_null() ? Json::object() : values},
          {"tensors", Json::array()},
          {"wanted", Json::array()}};
}

std::string read_input_file(const Problem& problem, const Operand& tensor,
                            const std::filesystem::path& folder) {
  const Definition& definition = problem.definition();
  Macros values;
  for (std::size_t i = 0; i < definition.dims.size(); ++i)
    values.emplace_back(definition.dims[i].name, std::to_string(problem.shape().dims[i]));
  for (std::size_t i = 0; i < definition.options.size(); ++i)
    values.emplace_back(definition.options[i].name, problem.shape().options[i].to_string());
  const std::string path = (folder / fill_placeholders(tensor.argument->fill, values)).lexically_normal();
  const HostArray array = parse_npy(read_file(path, max_npy_bytes), tensor.type, path);
  const auto long_axes = [](std::vector<std::int64_t> extents) { return std::erase(extents, 1), extents; };
  if (long_axes(array.extents) != long_axes(tensor.extents)) {
    reject("{}: has the shape [{}], and {} has [{}]", path, fmt::join(array.extents, ", "),
           tensor.argument->name, fmt::join(tensor.extents, ", "));
  }
  return lay_out(array.bytes, array.type, tensor);
}

// Those that a path may stand for, if its last part has a {NAME}.
std::set<std::filesystem::path> files_like(const std::filesystem::path& path) {
  std::string pattern = path.filename();
  if (pattern.find('{') == std::string::npos) return {path};
  for (std::size_t open = 0; (open = pattern.find('{')) != std::string::npos;)
    pattern.replace(open, std::min(pattern.find('}', open), pattern.size()) + 1 - open, "*");
  std::set<std::filesystem::path> files;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator{path.parent_path(), error}) {
    if (::fnmatch(pattern.c_str(), entry.path().filename().c_str(), 0) == 0) files.insert(entry.path());
  }
  if (files.empty()) reject("{}: there is no such file, for any shape", path.string());
  return files;
}

}  // namespace

std::string hash_user_data(const Definition& definition, const std::filesystem::path& folder) {
  std::vector<std::string> names{definition.python_reference};
  for (const Argument& argument : definition.args) names.push_back(argument.fill);
  std::string hash;
  for (const std::string& name : names) {
    if (name.empty()) continue;
    for (const auto& file :
         files_like(folder / (is_python_function(name) ? name.substr(0, name.rfind(':')) : name)))
      hash = hash_id({hash, name, read_file(file.lexically_normal(), max_npy_bytes)});
  }
  return hash;
}

bool has_input_files(const Definition& definition) {
  return std::ranges::any_of(definition.args,
                             [](const Argument& each) { return each.fill.ends_with(".npy"); });
}

TensorBytes UserData::inputs(const Problem& problem, const std::filesystem::path& folder) {
  TensorBytes all;
  for (const Operand& operand : problem.operands()) {
    std::string& memory = all.emplace_back();
    const std::string& fill = operand.argument->fill;
    if (fill.empty() || operand.bytes == 0) continue;
    if (!is_python_function(fill)) {
      memory = read_input_file(problem, operand, folder);
      continue;
    }
    Json call = call_of(problem, folder / fill);
    call["values"]["shape"] = operand.extents;
    call["wanted"].push_back(describe_tensor(operand));
    std::vector<std::string> blobs;
    script_.ask(call, blobs);
    memory = lay_out(blobs.at(0), numpy_type(operand.type), operand);
  }
  return all;
}

Expected UserData::expected(const Problem& problem, Bench& bench, const std::filesystem::path& folder) {
  const std::vector<Operand>& operands = bench.operands();
  Json call = call_of(problem, folder / problem.definition().python_reference);
  std::vector<std::string> blobs;
  std::vector<std::size_t> written;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const Operand& operand = operands[index];
    if (!operand.argument->is_tensor || !operand.present) continue;
    if (operand.argument->use != Use::out) {
      call["tensors"].push_back(describe_tensor(operand));
      blobs.push_back(gather(bench.download_input(index), operand));
    }
    if (operand.argument->use == Use::in) continue;
    call["wanted"].push_back(describe_tensor(operand));
    written.push_back(index);
  }
  script_.ask(call, blobs);
  TensorBytes outputs(operands.size());
  for (std::size_t next = 0; const std::size_t index : written)
    outputs[index] = lay_out(blobs.at(next++), numpy_type(operands[index].type), operands[index]);
  return bench.expect(outputs);
}

}  // namespace tb
