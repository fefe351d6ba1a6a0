// Finds an operator's definition and kernel files, among the built-in ones or on disk.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "spaces/definition/definition.hpp"

namespace tb {

// Opens the paths that a user's definition has taken over from a built-in one, which name embedded files.
constexpr std::string_view built_in_prefix = "built-in:";

struct OperatorSource {
  DefinitionPtr definition;
  std::filesystem::path folder;  // what Variant::source and Variant::include are relative to
  bool built_in = false;         // the folder is one of embedded_files()
};

std::vector<std::string> built_in_operators();

// Takes a built-in operator's name or a definition's path, and inlines the variants' files.
OperatorSource load_operator(const std::string& name_or_path);

}  // namespace tb
