// Winning configs kept as text, one file for each operator and device. Those under spaces/pretuned/ are built
// into `tune`: a search tries them first, and `tune compile` takes them on trust.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "db/contents.hpp"
#include "spaces/problem/problem.hpp"

namespace tb {

struct PretunedFile {
  struct Entry {
    std::string variant;
    std::string params;  // as params_json
    double us = 0;
  };

  std::string op, target, device;
  std::int64_t compute_units = 0;
  std::map<std::string, Entry> winners;  // by shape_key
};

// `origin` opens each error message.
PretunedFile parse_pretuned(std::string_view text, std::string_view origin);
std::string to_text(const PretunedFile& file);  // one line a shape, so that a change is easy to review

const std::vector<PretunedFile>& built_in_pretuned();

// The winners of this very shape on devices of the problem's target, the most similar device first. Leaves
// out what the definition no longer has or admits.
std::vector<Config> pretuned_configs(const Problem& problem,
                                     const std::vector<PretunedFile>& files = built_in_pretuned());

// Adds the timed winners to the folder's files, which keep their other shapes. Returns the files' paths.
std::vector<std::filesystem::path> write_pretuned(const Contents& contents,
                                                  const std::filesystem::path& folder);

}  // namespace tb
