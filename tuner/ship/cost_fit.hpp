// `tune fit`: fits each variant's cost formula to a database's trials, once for each target.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "db/database.hpp"

namespace tb {

struct CostFit {
  std::string op, target, variant;
  std::size_t trials = 0;
  // The mean relative error on a quarter of the trials, of the formula as it is and as fitted to the others.
  std::optional<double> error_before, error_after;
  std::map<std::string, double>
      coefficients;  // from all the trials; empty if they are too few or gain nothing
};

// A built-in operator is fitted in today's edition, and any other as it is stored.
std::vector<CostFit> fit_costs(const Database& database);

}  // namespace tb
