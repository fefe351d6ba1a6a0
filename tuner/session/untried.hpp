// Configs that are chosen with nothing measured.
#pragma once

#include <functional>

#include "db/bans_and_pins.hpp"
#include "tuner/session/candidate.hpp"

namespace tb {

// A filter for the search; empty where there are no rules.
std::function<bool(const Config&)> unbanned(const Definition& definition, const std::string& shape,
                                            const BansAndPins& bans_and_pins);

// The most promising configs, with nothing measured.
std::vector<Config> most_promising(const Problem& problem, std::size_t count,
                                   const std::function<bool(const Config&)>& allow = {});

// The config that launches the same code without overlapping other kernels, and differs in one parameter or
// else in two. Empty if there is none, or if `config` itself does not overlap.
std::optional<Config> without_overlap(const Problem& problem, const Config& config);

// The fallbacks of a set of options: configs with no dims baked in, never `plain`, in lists that each have
// their best first. Two lists run awkward shapes and layouts, at about this size and at a large one. Others
// are added where those would be slow: for aligned calls with one token or many, for a caller with no
// workspace, and for a dim that is larger by one.
std::vector<std::vector<Config>> general_configs(const Problem& problem,
                                                 const std::function<bool(const Config&)>& allow = {});
std::vector<std::vector<Candidate>> general_candidates(const Task& task, const Problem& problem,
                                                       const BansAndPins& bans_and_pins,
                                                       CompilePool& compilers);

// Only the first is compiled ahead; the others stand by in case it fails.
std::vector<Candidate> standing_by(const Task& task, const Problem& problem, std::vector<Config> configs,
                                   CompilePool& compilers);

}  // namespace tb
