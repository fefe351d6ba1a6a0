#include "runtime/python/binding.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "spaces/definition/outline.hpp"
#include "spaces/support/error.hpp"

namespace tb::python {
namespace {

using Axes = std::vector<std::pair<std::int64_t, std::int64_t>>;

std::string spell(std::span<const std::int64_t> numbers) {
  return fmt::format("[{}]", fmt::join(numbers, ", "));
}

// An axis of one element says nothing about memory, so [m] stands for [1, m, 1].
Axes long_axes(std::span<const std::int64_t> extents, std::span<const std::int64_t> strides) {
  Axes axes;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] != 1) axes.emplace_back(extents[axis], strides[axis]);
  }
  return axes;
}

bool holds_type(const Tensor& tensor, DataType type) {
  const std::string name = type_name(tensor.element);
  return type == DataType::i4 ? name == "u8" || name == "i8" : name == name_of(type);
}

// Frameworks hold 4-bit values as bytes of two.
Tensor in_elements(Tensor tensor, DataType type) {
  if (type != DataType::i4 || tensor.rank == 0) return tensor;
  const std::size_t last = tensor.rank - 1;
  for (std::size_t axis = 0; axis < last; ++axis) tensor.strides[axis] *= 2;
  if (tensor.extents[last] == 1) tensor.strides[last] = 1;
  tensor.extents[last] *= 2;
  return tensor;
}

Axes long_axes(const Tensor& tensor) {
  return long_axes(std::span{tensor.extents}.first(tensor.rank), tensor.strides);
}

void check_type_and_shape(const Problem& problem, const Operand& operand, const Tensor& given) {
  const std::string& op = problem.definition().name;
  const std::string& name = operand.argument->name;
  const bool is_packed = operand.type == DataType::i4;
  if (!holds_type(given, operand.type)) {
    reject("{}: {} holds {}, and must hold {}", op, name, type_name(given.element),
           is_packed ? "i4, packed in u8" : name_of(operand.type));
  }
  const Tensor tensor = in_elements(given, operand.type);
  if (std::ranges::equal(long_axes(tensor), long_axes(operand.extents, operand.strides), {},
                         &Axes::value_type::first, &Axes::value_type::first))
    return;
  reject("{}: {} has the shape {}{}, and with {} it must be {}", op, name,
         spell(std::span{tensor.extents}.first(tensor.rank)), is_packed ? " in 4-bit values" : "",
         dims_key(problem.definition(), problem.shape().dims), spell(operand.extents));
}

void check_strides(const Problem& problem, std::span<const Given> given) {
  for (std::size_t index = 0; const Operand& operand : problem.operands()) {
    const auto& [object, tensor] = given[index++];
    if (!object.is_valid() || !operand.argument->is_tensor || operand.bytes == 0) continue;
    if (long_axes(in_elements(tensor, operand.type)) == long_axes(operand.extents, operand.strides)) continue;
    reject("{}: {} has the strides {}, and {} must be contiguous", problem.definition().name,
           operand.argument->name, spell(std::span{tensor.strides}.first(tensor.rank)),
           operand.argument->first_stride ? "its rows" : "it");
  }
}

// Axes are matched from the last, so a tensor may lack leading ones.
void read_layout(const Outline& outline, const Tensor& tensor, Binding& binding) {
  const Argument& argument = *outline.argument;
  for (std::size_t from_end = 1; from_end <= std::min(tensor.rank, argument.rank); ++from_end) {
    const std::size_t axis = argument.rank - from_end;
    const std::int64_t extent = tensor.extents[tensor.rank - from_end];
    const std::int64_t stride = tensor.strides[tensor.rank - from_end];
    if (const auto dim = outline.dims[axis]; dim && binding.dims[*dim] == dim_not_given)
      binding.dims[*dim] = extent;
    if (!argument.first_stride || from_end == 1 || extent <= 1) continue;
    if (stride < 0) reject("{} has a negative stride", argument.name);
    if (std::ranges::count(std::span{tensor.extents}.first(tensor.rank), 0) == 0)
      binding.strides[*argument.first_stride + axis] = stride;
  }
}

// Whether a dim that no tensor shows is a leading axis that one of them lacks.
bool is_left_off(std::size_t dim, std::span<const Outline> outlines, std::span<const Given> given) {
  for (std::size_t index = 0; index < outlines.size(); ++index) {
    if (given[index].object.is_valid() && std::ranges::count(outlines[index].dims, std::optional{dim}) > 0)
      return true;
  }
  return false;
}

}  // namespace

Binding bind_tensors(const Definition& definition, const Settings& options, const DeviceInfo& device,
                     std::span<const Given> given, std::vector<std::int64_t> dims) {
  const std::string& op = definition.name;
  const std::vector<Value> option_values = make_options(definition, options, device.fp8());
  const std::vector<Outline> outlines = outline(definition, device, option_values);
  Binding binding{std::move(dims), std::vector(definition.strides.size(), Layout::dense)};
  for (std::size_t index = 0; index < outlines.size(); ++index) {
    const auto& [argument, type, axes] = outlines[index];
    if (given[index].object.is_valid() && argument->is_tensor && type)
      read_layout(outlines[index], in_elements(given[index].tensor, *type), binding);
  }

  std::vector<bool> is_default(binding.dims.size());
  for (std::size_t index = 0; index < binding.dims.size(); ++index) {
    if (binding.dims[index] != dim_not_given) continue;
    const Dim& dim = definition.dims[index];
    if (!dim.fallback && !is_left_off(index, outlines, given))
      reject("{0}: no tensor's shape shows {1}, so pass {1}=", op, dim.name);
    binding.dims[index] = dim.fallback.value_or(1);
    is_default[index] = true;
  }

  const Problem problem{definition, device, {binding.dims, option_values}};
  const std::vector<Operand> operands = problem.operands();
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const Operand& operand = operands[index];
    const Argument& argument = *operand.argument;
    const auto& [object, tensor] = given[index];
    binding.types.push_back(operand.type);
    binding.defaults.push_back({.bits = problem.placed(argument).fallback});
    if (!argument.is_tensor && (argument.has_default || !operand.present)) continue;
    if (!operand.present) {
      if (object.is_valid()) reject("{}: {} is given, and these options do not use it", op, argument.name);
    } else if (!object.is_valid()) {
      if (!argument.is_tensor || argument.use != Use::out) reject("{}: {} is not given", op, argument.name);
      const auto& axes = outlines[index].dims;
      const auto first = std::ranges::find_if(axes, [&](auto dim) { return !dim || !is_default[*dim]; });
      auto extents = operand.extents;
      const auto unasked = extents.begin() + (first - axes.begin());
      extents.erase(extents.begin(),
                    std::find_if(extents.begin(), unasked, [](auto size) { return size != 1; }));
      binding.outputs.push_back({index, operand.type, std::move(extents)});
    } else if (argument.is_tensor) {
      check_type_and_shape(problem, operand, tensor);
    }
  }
  check_strides({definition, device, problem.shape(), {binding.strides, {}}}, given);
  return binding;
}

Tensor as_rows(const Tensor& tensor) {
  if (tensor.rank == 0) reject("a scalar has no rows");
  const std::size_t last = tensor.rank - 1;
  std::int64_t rows = 1;
  std::int64_t row_stride = 0;
  for (std::size_t axis = last; axis-- > 0;) {
    if (rows == 1) row_stride = tensor.strides[axis];
    if (tensor.extents[axis] > 1 && tensor.strides[axis] != rows * row_stride) reject("rows are uneven");
    rows *= tensor.extents[axis];
  }
  return {tensor.address,
          tensor.place,
          tensor.element,
          2,
          {rows, tensor.extents[last]},
          {row_stride, tensor.strides[last]}};
}

}  // namespace tb::python
