// What the database knows of one task, sorted into what still holds and what a change of source, compiler
// or definition has made stale.
#pragma once

#include "tuner/policy/winner_policy.hpp"
#include "tuner/session/candidate.hpp"
#include "tuner/session/context.hpp"

namespace tb {

struct History {
  struct Entry {
    Candidate candidate;
    TrialRow row;
  };

  enum class Of : std::uint8_t { own_kernels, libraries };

  History(Context& context, const Task& task, const Problem& problem, const Candidate& reference,
          Of kind = Of::own_kernels);

  [[nodiscard]] const Entry* find(std::string_view config_id) const;
  [[nodiscard]] const Candidate& candidate_of(const TrialRow& trial) const {
    return find(trial.config)->candidate;
  }
  [[nodiscard]] Standings standings() const;  // they point into this history
  [[nodiscard]] bool any_passed() const { return !standings().ranked().empty(); }
  // A verdict on results holds only for the reference that it was reached with.
  [[nodiscard]] std::string with_reference(const Candidate& candidate) const;

  // These change the history, and not the database. A trial replaces its config's earlier one.
  void add(const Candidate& candidate, const TrialRow& row);
  void set_winner(const Candidate& candidate, WinnerRow row);

  std::string reference_code;
  std::deque<Entry> trials;        // oldest first, and without banned configs
  std::vector<Observation> stale;  // fastest first
  std::optional<WinnerRow> winner;
  std::optional<Config> winner_config;  // if the definition still has it
  std::string winner_config_id;
  std::optional<std::string> pinned;
};

// The config that a stored id stands for, if the definition still has it and it is no library's algorithm.
std::optional<Config> stored_config(const Database& database, const Definition& definition,
                                    const std::string& id);

}  // namespace tb
