// Fits the coefficients of a formula to measured times.
#pragma once

#include <functional>
#include <vector>

namespace tb {

// For each measurement, the logarithm of the formula's time over the measured one.
using LogErrors = std::function<std::vector<double>(const std::vector<double>& coefficients)>;

// Each coefficient changes by a factor, so it keeps its sign, and one that the measurements say nothing about
// keeps its value. Measurements that are far off count for less.
std::vector<double> fit_coefficients(const std::vector<double>& start, const LogErrors& errors_at);

}  // namespace tb
