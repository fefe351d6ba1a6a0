// `--for ENGINE`: the calls that an engine's plug-in makes for a model. runtime/python/tunebook/engines has
// the same calls as they are launched, and tests/engines holds the two to each other.
#pragma once

#include "tuner/import/model.hpp"

namespace tb {

// Rejects an engine that has no plug-in, and a flag that is for another engine.
void check_engine(const ShapeQuery& query);

// A call of each step is named "ENGINE/LAYER", by which the report finds a step's calls.
void add_engine_shapes(const Model& model, const ShapeFile& file);

}  // namespace tb
