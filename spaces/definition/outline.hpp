// What is known of an operator's arguments once its options are fixed, before any dim is. It lets a caller
// that has only tensors find the dims in their shapes.
#pragma once

#include <optional>
#include <vector>

#include "spaces/definition/definition.hpp"
#include "spaces/expression/data_type.hpp"

namespace tb {

struct Outline {
  const Argument* argument = nullptr;
  std::optional<DataType> type;                  // empty if the options leave the argument out
  std::vector<std::optional<std::size_t>> dims;  // for each axis, the dim that its extent is, if it is one
};

// One for each argument that is from_caller. An expression may depend on the dims in any way, so this is a
// guess, which the Problem that is made from it must confirm.
std::vector<Outline> outline(const Definition& definition, const DeviceInfo& device,
                             const std::vector<Value>& options);

}  // namespace tb
