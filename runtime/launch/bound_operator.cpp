// From a call to its plan. operator_launch.cpp has what happens on every launch.
#include "runtime/launch/bound_operator.hpp"

#include <algorithm>

#include "runtime/launch/element.hpp"
#include "runtime/launch/rank_group.hpp"
#include "runtime/vendor/vendor_library.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/fork_guard.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

std::atomic<std::uint64_t> operators_made = 0;

}  // namespace

BoundOperator::BoundOperator(std::shared_ptr<OpenBook> book, Spec spec)
    : book_(std::move(book)),
      spec_(std::move(spec)),
      backend_(spec_.backend ? *spec_.backend : book_->default_backend()),
      id_(++operators_made),
      options_(parse_settings(spec_.options)) {
  const ForkGuard no_fork;
  const auto words = split(spec_.dims, ", ");
  for (const auto word : words) dim_names_.emplace_back(word.substr(0, word.find('?')));
  const auto& definitions = book_->catalog().contents().definitions;
  if (std::ranges::none_of(definitions, [&](const auto& each) { return each.second.op == spec_.name; }))
    return;

  interface_ = &book_->catalog().interface(spec_.name);
  make_options(*interface_, options_, DeviceInfo{}.fp8());
  while (!dim_names_.empty() && !find_named(interface_->dims, dim_names_.back()) &&
         words[dim_names_.size() - 1].ends_with('?'))
    dim_names_.pop_back();
  if (dim_names_.empty()) dim_names_ = names_of(interface_->dims);
  for (const std::string& name : dim_names_) {
    const auto position = find_named(interface_->dims, name);
    if (!position) reject("{}: {}", spec_.name, unknown_name("dim", name, names_of(interface_->dims)));
    if (std::ranges::count(dim_positions_, *position) != 0)
      reject("{}: dim {} is named twice", spec_.name, name);
    dim_positions_.push_back(*position);
  }
  is_collective_ = find_named(interface_->args, group_argument).has_value();
  for (const Argument& argument : interface_->args) {
    if (!argument.from_caller) continue;
    if (arguments_.size() == max_kernel_arguments)
      reject("{} has over {} arguments", spec_.name, max_kernel_arguments);
    if (argument.is_tensor) tensors_ |= std::uint64_t{1} << arguments_.size();
    arguments_.push_back(&argument);
  }
}

const Selector& BoundOperator::selector(const ChosenPlan& plan) const {
  const std::scoped_lock lock{mutex_};
  try {
    return selectors_
        .try_emplace(plan.device, book_->catalog(), spec_.name, options_, plan.device->info(),
                     book_->switches().disabled, spec_.lone || (spec_.only_if_faster && !spec_.between))
        .first->second;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found) throw;
    book_->catalog().ask_to_tune(error.what(), backend_, spec_.name, shape_words(plan));
  }
}

std::string BoundOperator::shape_words(const ChosenPlan& plan) const {
  std::string words;
  for (std::size_t index = 0; index < std::min(plan.dims.size(), dim_names_.size()); ++index)
    words += fmt::format(" {}={}", dim_names_[index], plan.dims[index]);
  return spec_.options.empty() ? words : fmt::format("{} {}", words, trim(spec_.options));
}

std::vector<std::int64_t> BoundOperator::all_dims(std::span<const std::int64_t> given) const {
  if (given.size() > dim_names_.size()) {
    reject("{}: {} dims are given, and it takes {}", spec_.name, given.size(), join_words(dim_names_));
  }
  constexpr std::int64_t missing = -1;
  std::vector<std::int64_t> dims;
  dims.reserve(interface_->dims.size());
  for (const Dim& dim : interface_->dims) dims.push_back(dim.fallback.value_or(missing));
  for (std::size_t index = 0; index < given.size(); ++index) {
    if (given[index] < 0)
      reject("{}: dim {} is {}, and cannot be negative", spec_.name, dim_names_[index], given[index]);
    dims[dim_positions_[index]] = given[index];
  }
  if (const auto gap = std::ranges::find(dims, missing); gap != dims.end()) {
    reject("{}: dim {} is not given", spec_.name,
           interface_->dims[static_cast<std::size_t>(gap - dims.begin())].name);
  }
  return dims;
}

// A program may be newer than its file, and pass more strides and arguments than the operator had then.
// Those are fine as long as they are dense and null.
Layout BoundOperator::layout_of(const Call& call) const {
  const auto& names = interface_->strides;
  Layout layout{std::vector(names.size(), Layout::dense), {}};
  for (std::size_t index = 0; index < call.strides.size(); ++index) {
    const std::int64_t stride = call.strides[index];
    if (stride == Layout::dense) continue;
    if (index >= names.size())
      reject("{}: {} strides are given, and it has {}", spec_.name, call.strides.size(), names.size());
    if (stride < 0) reject("{}: stride {} is {}, and cannot be negative", spec_.name, names[index], stride);
    layout.strides[index] = stride;
  }
  layout.aligns.reserve(arguments_.size());
  for (std::size_t index = 0; index < arguments_.size(); ++index)
    layout.aligns.push_back(alignment(call, index));
  return layout;
}

ChosenPlan BoundOperator::choose(const Call& call) const {
  Device& device = current_device(backend_);
  ChosenPlan plan = make_plan(device, call, call.workspace_bytes, 0);
  if (const std::size_t count = plan.arguments_to_honour(call.arguments))
    return make_plan(device, call, call.workspace_bytes, count);
  return plan;
}

Problem BoundOperator::problem(const ChosenPlan& plan) const {
  const ForkGuard no_fork;
  return selector(plan).problem(all_dims(plan.dims), plan.layout);
}

ChosenPlan BoundOperator::make_plan(Device& device, const Call& call, std::size_t workspace_bytes,
                                    std::size_t least_arguments) const {
  const ForkGuard no_fork;
  ChosenPlan chosen{.device = &device, .dims = {call.dims.begin(), call.dims.end()}};
  std::string why_declined;
  try {
    if (interface_ != nullptr) chosen.layout = layout_of(call);
    chosen.layout.least_arguments = least_arguments;
    select(chosen, workspace_bytes, call.stream);
    if (chosen.declined) {
      why_declined =
          fmt::format("it is not known to beat the {} here", spec_.between ? "baseline" : "vendor's library");
    }
  } catch (const Error& error) {
    if (!spec_.only_if_faster || error.kind() != ErrorKind::not_found) throw;
    chosen.declined = true;
    why_declined = error.what();
  }
  if (!book_->switches().log.empty()) log(chosen, why_declined);
  return chosen;
}

void BoundOperator::select(ChosenPlan& chosen, std::size_t workspace_bytes, Stream stream) const {
  const Selector& own = selector(chosen);
  const Problem problem = own.problem(all_dims(chosen.dims), chosen.layout);
  if (problem.is_empty()) return;
  for (std::size_t index = 0; index < arguments_.size(); ++index) {
    const Argument& argument = *arguments_[index];
    const auto& [present, type, bytes, fallback, extents, strides] = problem.placed(argument);
    if (argument.is_tensor && !present) chosen.unused |= std::uint64_t{1} << index;
    if (argument.is_tensor ? bytes > 0 : present && !argument.has_default) chosen.least_arguments = index + 1;
    if (bytes == 0) continue;
    chosen.needed |= std::uint64_t{1} << index;
    if (chosen.layout.aligns[index] < element_bytes(type)) {
      reject("{}: the address of {} is not a multiple of {}, the size of its {} elements", spec_.name,
             argument.name, element_bytes(type), name_of(type));
    }
  }
  chosen.layout.least_arguments = std::max(chosen.layout.least_arguments, chosen.least_arguments);
  std::size_t least_refused = SIZE_MAX;
  const auto take = [&](Choice& choice) {
    if (choice.launch.workspace_bytes > workspace_bytes) {
      least_refused = std::min(least_refused, choice.launch.workspace_bytes);
      return false;
    }
    const bool asks = spec_.between || !book_->switches().record.empty();
    const auto standing = asks ? own.standing(problem, choice) : Selector::Standing::untuned;
    chosen.is_between = choice.match != Match::exact && standing != Selector::Standing::untuned;
    chosen.declined = spec_.only_if_faster &&
                      (spec_.between ? standing != Selector::Standing::faster : !choice.beats_vendor());
    if (!chosen.declined && choice.kernel->is_of_library() && !plan_library(chosen, problem, choice, stream))
      return false;
    try {
      if (!chosen.declined && !chosen.plan)
        chosen.plan.emplace(book_->program(*chosen.device, *choice.kernel), std::move(choice.launch));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::over_limits) throw;
      return false;
    }
    if (chosen.plan && chosen.plan->workspace_bytes() > workspace_bytes) {  // a compiler has asked for more
      least_refused = std::min(least_refused, std::exchange(chosen.plan, std::nullopt)->workspace_bytes());
      return false;
    }
    chosen.choice = std::move(choice);
    return true;
  };
  try {
    own.choose(problem, chosen.layout, take);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found || least_refused == SIZE_MAX) throw;
    fail(ErrorKind::not_found, "{} needs a workspace of at least {} bytes for this call, and was given {}",
         spec_.name, least_refused, workspace_bytes);
  }
  fix_scalars(chosen, problem);
  keep_apart(chosen, problem);
}

void BoundOperator::keep_apart(ChosenPlan& chosen, const Problem& problem) const {
  const std::vector<Outline>& outlines = selector(chosen).outlines();
  const auto may_replace = [&](std::size_t out, std::size_t in) {
    const Argument &output = *arguments_[out], &input = *arguments_[in];
    const Problem::Placed &written = problem.placed(output), &read = problem.placed(input);
    if (!output.in_place || input.use != Use::in || !input.in_place) return false;
    for (std::size_t axis = 0; axis < output.rank; ++axis) {
      if (written.extents[axis] > 1 && written.strides[axis] != read.strides[axis]) return false;
    }
    return outlines[out].dims == outlines[in].dims && written.extents == read.extents &&
           written.bytes == read.bytes;
  };
  const auto is_needed = [&](std::size_t index) { return (chosen.needed >> index & 1) != 0; };
  for (std::size_t out = 0; out < arguments_.size(); ++out) {
    if (!is_needed(out) || arguments_[out]->use == Use::in) continue;
    for (std::size_t other = 0; other < arguments_.size(); ++other) {
      const bool is_listed = other <= out && arguments_[other]->use != Use::in;
      if (is_needed(other) && !is_listed && !may_replace(out, other))
        chosen.apart.push_back({static_cast<std::uint8_t>(out), static_cast<std::uint8_t>(other)});
    }
  }
}

// False if the library's algorithm cannot run here, and the best of our own must.
bool BoundOperator::plan_library(ChosenPlan& chosen, const Problem& problem, Choice& choice,
                                 Stream stream) const {
  const StoredKernel& kernel = *choice.kernel;
  std::string obstacle =
      "a library cannot be started while a graph is captured, so make one call before that";
  chosen.awaits_library =
      !has_started(kernel.variant().library, *chosen.device) && chosen.device->is_capturing(stream);
  try {
    if (!chosen.awaits_library)
      chosen.plan = library_plan(*chosen.device, problem, kernel.variant(), kernel.config,
                                 kernel.code->compiler, std::move(choice.launch));
  } catch (const Error& error) {
    obstacle = error.what();
  }
  if (!chosen.plan && !book_->switches().log.empty()) {
    book_->switches().write_log(
        fmt::format("{}{}: the winner, {} of {}, gives way to the best of our own: {}", spec_.name,
                    shape_words(chosen), kernel.row->config, kernel.variant().library, obstacle));
  }
  return chosen.plan.has_value();
}

void BoundOperator::fix_scalars(ChosenPlan& chosen, const Problem& problem) const {
  const auto known = static_cast<std::size_t>(
      std::ranges::count_if(chosen.choice.kernel->definition->args, &Argument::from_caller));
  for (std::size_t index = 0; index < arguments_.size(); ++index) {
    const Problem::Placed& scalar = problem.placed(*arguments_[index]);
    if (!arguments_[index]->is_tensor && (!scalar.present || index >= known))
      chosen.fixed.push_back({index, scalar.type, scalar.fallback, scalar.present});
  }
}

void BoundOperator::log(const ChosenPlan& plan, const std::string& why_declined) const {
  std::string outcome = plan.declined ? "declined: " + why_declined : "nothing to compute";
  if (const StoredKernel* kernel = plan.choice.kernel; plan.plan) {
    outcome =
        fmt::format("{} ({}), {}: {}", kernel->row->config, describe(*kernel->definition, kernel->config),
                    name_of(plan.choice.match), plan.choice.reason());
    if (const auto cliff = selector(plan).cliff(problem(plan), plan.choice)) outcome += "; slow: " + *cliff;
  }
  book_->switches().write_log(spec_.name + shape_words(plan) + ": " + outcome);
}

}  // namespace tb
