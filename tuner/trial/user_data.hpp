// A user's own truth: test data from .npy files and Python functions, and a reference in Python. These are
// read by their paths, so every machine of a run must see the definition's folder.
#pragma once

#include <filesystem>

#include "tuner/support/python.hpp"
#include "tuner/trial/bench.hpp"

namespace tb {

// Changes with any of those files, and is empty if the definition names none. Rejects one that is missing.
std::string hash_user_data(const Definition& definition, const std::filesystem::path& folder);

// Whether some input is a file, and so exists for the tuned shapes alone.
bool has_input_files(const Definition& definition);

class UserData {
 public:
  TensorBytes inputs(const Problem& problem, const std::filesystem::path& folder);
  // Of the Python reference, on the bench's inputs.
  Expected expected(const Problem& problem, Bench& bench, const std::filesystem::path& folder);

 private:
  PythonScript script_{"user_data.py"};
};

}  // namespace tb
