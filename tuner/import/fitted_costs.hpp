// The coefficients of cost formulas that `tune fit` has found, in one file for each operator and target:
// OP.TARGET.json holds {"VARIANT": {"COEFFICIENT": NUMBER}}. Those under spaces/costs/ are built into `tune`,
// and those in the folder TUNEBOOK_COSTS go before them.
#pragma once

#include <string>

#include "spaces/definition/json.hpp"

namespace tb {

// Of a variant's JSON.
double coefficient_on(const Json& variant, const std::string& name, const std::string& target);
void set_coefficient(Json& variant, const std::string& name, const std::string& target, double value);

// Takes a definition with its variants inlined. Passes over variants that it lacks.
void add_fitted_costs(Json& definition);

}  // namespace tb
