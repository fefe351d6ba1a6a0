// A database as a source of shapes.
#pragma once

#include "tuner/import/readers.hpp"

namespace tb {

// Those of --op's operator, if there is one, and else all.
void read_stored_shapes(const ShapeFile& file);

}  // namespace tb
