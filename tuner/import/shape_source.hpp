// Reads the shapes to tune from any supported file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "spaces/definition/shape.hpp"

namespace tb {

struct ShapeEntry {
  std::string op;     // empty if neither the file nor --op names one
  Settings settings;  // not yet checked against the operator
  std::string name;
  double calls = 1;
  std::string place;        // opens error messages: "shapes.json: shape 3"
  std::string unsupported;  // why no operator can run this row; empty if one can
  // A dim given as {"from", "to"}. `settings` holds it at `from`.
  struct Range {
    std::string dim;
    std::int64_t from = 0;
    std::int64_t to = 0;
  };
  std::optional<Range> range;
  std::string note{};        // how it differs from the row that it was read from
  bool is_recorded = false;  // by the runtime, so its capacities are a server's
  // Where it runs in the layers of models. Each model has a chain for each token count.
  struct InChain {
    std::size_t chain = 0, position = 0;
  };
  std::vector<InChain> in_chains{};
};

struct ShapeFile;

struct ShapeQuery {
  std::vector<std::string> files;  // paths, or names of bundled lists
  std::string op;                  // the name of --op's operator, if given
  std::optional<std::int64_t> tp;
  std::vector<std::int64_t> tokens;
  DefinitionPtr definition;  // --op's, so that a table or a model can give shapes to a user's own operator
  std::string engine{};      // --for
  std::optional<std::int64_t> block_size{};                // the tokens in a page of vLLM's cache
  void (*read_database)(const ShapeFile& file) = nullptr;  // this library knows nothing of databases
};

struct ShapeList {
  std::vector<ShapeEntry> entries;  // lists expanded, and duplicates joined with their calls added
  std::vector<std::string> notes;   // for standard error: "llama70b.json is the bundled list"
};

ShapeList read_shapes(const ShapeQuery& query);

// Gives each capacity the size that the definition names for tuning.
void use_capacities(const Definition& definition, Settings& settings);

// Why the operator cannot run this shape on any device; empty if it can.
std::string objection_to(const Definition& definition, const Settings& settings);

// "m=1,16 n=8" gives two shapes.
std::vector<Settings> read_shape_words(const std::vector<std::string>& words);

}  // namespace tb
