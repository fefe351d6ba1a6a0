// Makes new database files out of others. Rows are written in the order of their keys, so the same rows
// always give the same bytes.
#pragma once

#include <string>
#include <vector>

#include "db/database.hpp"
#include "tuner/files.hpp"

namespace tb {

// The file to ship: the winners and fallbacks, what they refer to, and the bans and pins. `self_contained`
// leaves out the libraries' algorithms, so that the best of our own kernels wins each shape.
std::string pack(const Database& database, bool self_contained = false);

// The union, which does not depend on the order. Where two have a winner for one device and shape, one that
// is not stale goes first, then a pinned one, then one that won a final round, then the faster.
std::string merge(const std::vector<std::string>& paths);

// Refuses to replace a file that a tuner has open or left unfinished, or that has trials which the image
// lacks.
void write_database(const std::string& path, const std::string& image, FileMode mode);

}  // namespace tb
