// Shapes as `tune shapes` prints them, which is itself a shape file.
#pragma once

#include "spaces/definition/json.hpp"
#include "tuner/import/shape_source.hpp"

namespace tb {

// Respells the rows of known operators as databases do, and joins those that then turn out to be the same.
// `fp8` stays, since no device is known yet. Rejects a row that its operator does not understand.
ShapeList respell_shapes(ShapeList list, const DefinitionPtr& own);

Json to_json(const ShapeEntry& entry);

}  // namespace tb
