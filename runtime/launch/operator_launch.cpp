// What a BoundOperator does on every launch. This is a server's hottest loop.
#include <bit>

#include "runtime/launch/bound_operator.hpp"
#include "runtime/launch/launch_check.hpp"
#include "runtime/launch/plan_cache.hpp"
#include "runtime/launch/shape_recorder.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/fork_guard.hpp"

namespace tb {
namespace {

constexpr std::size_t any_workspace = SIZE_MAX;
constexpr std::size_t most_key_words = 128;
constexpr std::uintptr_t workspace_alignment = 16;

std::uint64_t bits_of(const CallArgument& argument) { return std::bit_cast<std::uint64_t>(argument); }

}  // namespace

std::uint8_t BoundOperator::alignment(const Call& call, std::size_t argument) const {
  if (argument >= call.arguments.size() || (tensors_ >> argument & 1) == 0) return Layout::full_alignment;
  return static_cast<std::uint8_t>(
      1U << std::countr_zero(bits_of(call.arguments[argument]) | Layout::full_alignment));
}

const ChosenPlan& BoundOperator::cached(Device& device, const Call& call, std::size_t workspace_bytes,
                                        std::size_t least_arguments) const {
  const std::size_t arguments = std::min(call.arguments.size(), arguments_.size());
  if (call.dims.size() + call.strides.size() > most_key_words - max_kernel_arguments - 3) {
    reject("{}: {} dims and {} strides are too many", spec_.name, call.dims.size(), call.strides.size());
  }
  std::array<std::uint64_t, most_key_words> words;
  std::uint64_t* end = words.data();
  *end++ = id_ << 16 | call.dims.size() << 8 | call.strides.size() << 1 | (workspace_bytes == 0 ? 1 : 0);
  *end++ = reinterpret_cast<std::uintptr_t>(&device);
  for (const std::int64_t dim : call.dims) *end++ = static_cast<std::uint64_t>(dim);
  for (const std::int64_t stride : call.strides) *end++ = static_cast<std::uint64_t>(stride);
  std::uint64_t all_bits = 0;
  for (const CallArgument& argument : call.arguments.first(arguments)) all_bits |= bits_of(argument);
  for (std::size_t index = 0; all_bits % Layout::full_alignment != 0 && index < arguments; ++index) {
    const bool is_aligned = bits_of(call.arguments[index]) % Layout::full_alignment == 0;
    if (!is_aligned && (tensors_ >> index & 1) != 0) [[unlikely]]
      *end++ = index << 8 | alignment(call, index);
  }
  if (least_arguments > 0) *end++ = least_arguments << 8;
  const PlanCache::Key key{words.data(), end};
  PlanCache& cache = PlanCache::of_this_thread();
  const ChosenPlan* plan = cache.find(key);
  if (plan == nullptr || (plan->awaits_library && !device.is_capturing(call.stream))) [[unlikely]]
    plan = &cache.insert(
        key, std::make_shared<const ChosenPlan>(make_plan(device, call, workspace_bytes, least_arguments)));
  const std::size_t count = plan->arguments_to_honour(call.arguments);
  return count == 0 ? *plan : cached(device, call, workspace_bytes, count);
}

const ChosenPlan& BoundOperator::lookup(const Call& call) const {
  Device& device = current_device(backend_);
  const ChosenPlan& best = cached(device, call, any_workspace);
  return best.workspace_bytes() <= call.workspace_bytes ? best : cached(device, call, 0);
}

bool BoundOperator::launch(const Call& call) const {
  if (!book_->switches().record.empty()) [[unlikely]] {
    const ChosenPlan* plan = nullptr;
    try {
      if (interface_ != nullptr) plan = &lookup(call);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is recorded, and then fails again below
    }
    record(call.dims, plan, call.stream);
  }
  if (interface_ == nullptr && spec_.only_if_faster && book_->switches().log.empty())
    return false;  // needs no driver
  const ChosenPlan& plan = lookup(call);
  if (plan.plan) run(plan, call);
  return !plan.declined;
}

bool BoundOperator::launch(const ChosenPlan& plan, const Call& call) const {
  if (!book_->switches().record.empty()) [[unlikely]]
    record(plan.dims, &plan, call.stream);
  if (!plan.plan) return !plan.declined;
  if (&current_device(backend_) != plan.device)
    reject("{}: the plan was made for another device or context", spec_.name);
  if (call.workspace_bytes < plan.workspace_bytes()) {
    reject("{}: the plan needs a workspace of {} bytes, and {} are given", spec_.name, plan.workspace_bytes(),
           call.workspace_bytes);
  }
  for (std::size_t index = 0; index < arguments_.size(); ++index) {
    if (alignment(call, index) >= plan.layout.aligns[index]) continue;
    reject("{}: the plan was made for an address of {} that is a multiple of {}", spec_.name,
           arguments_[index]->name, plan.layout.aligns[index]);
  }
  run(plan, call);
  return true;
}

// A value that no kernel would read is refused, and never ignored.
void BoundOperator::check_scalars(const ChosenPlan& plan, const Call& call) const {
  for (std::size_t index = arguments_.size(); index < call.arguments.size(); ++index) {
    if (call.arguments[index].bits == 0) continue;
    reject(
        "{}: argument {} is given, and the edition in {} takes only {}; tune the file again with this "
        "release",
        spec_.name, index + 1, book_->catalog().contents().name, arguments_.size());
  }
  for (const FixedScalar& scalar : plan.fixed) {
    if (!scalar.is_contradicted(call.arguments)) continue;
    reject("{}: {} must be {:g}, since {}", spec_.name, arguments_[scalar.index]->name,
           decode(scalar.type, scalar.bits),
           scalar.by_edition ? "the plan was made for that, with kernels of an earlier edition"
                             : "these options do not use it");
  }
}

void BoundOperator::run(const ChosenPlan& plan, const Call& call) const {
  const std::span<const CallArgument> arguments = call.arguments;
  if (is_collective_) reject("{} is a collective, which a communicator launches", spec_.name);
  if (arguments.size() < plan.least_arguments) {
    reject("{}: argument {} is not given", spec_.name, arguments_[plan.least_arguments - 1]->name);
  }
  if (arguments.size() > arguments_.size() || !plan.fixed.empty()) [[unlikely]]
    check_scalars(plan, call);
  for (std::uint64_t left = plan.needed; left != 0; left &= left - 1) {
    const auto index = static_cast<std::size_t>(std::countr_zero(left));
    if (arguments[index].address == nullptr)
      reject("{}: argument {} is null", spec_.name, arguments_[index]->name);
  }
  for (std::uint64_t left = plan.unused; left != 0; left &= left - 1) {
    const auto index = static_cast<std::size_t>(std::countr_zero(left));
    if (index < arguments.size() && arguments[index].address != nullptr)
      reject("{}: {} is given, and these options do not use it", spec_.name, arguments_[index]->name);
  }
  for (const auto [out, other] : plan.apart) {
    if (arguments[out].address != arguments[other].address) continue;
    reject("{}: {} is written, and cannot be at the address of {}", spec_.name, arguments_[out]->name,
           arguments_[other]->name);
  }
  if (plan.workspace_bytes() > 0 &&
      (call.workspace == nullptr ||
       reinterpret_cast<std::uintptr_t>(call.workspace) % workspace_alignment != 0)) {
    reject("{}: the workspace is null, or its address is not a multiple of {}", spec_.name,
           workspace_alignment);
  }
  if (book_->switches().check && !plan.device->is_capturing(call.stream)) [[unlikely]]
    return run_checked(plan, call);
  plan.plan->launch(arguments, call.workspace, call.stream);
}

void BoundOperator::run_checked(const ChosenPlan& plan, const Call& call) const {
  const ForkGuard no_fork;
  Device& device = *plan.device;
  const Problem called = problem(plan);
  auto choice = selector(plan).reference(called, plan.layout);
  if (!choice)
    fail(ErrorKind::not_found, "TUNEBOOK_CHECK: the database has no reference for this {}", spec_.name);
  const Plan reference{book_->program(device, *choice->kernel), std::move(choice->launch)};
  const auto mismatch = launch_and_check(device, called, reference, call.arguments, call.stream, [&] {
    plan.plan->launch(call.arguments, call.workspace, call.stream);
  });
  if (!mismatch) return;
  fail(ErrorKind::wrong_result, "TUNEBOOK_CHECK: {} {} with config {}: {}", spec_.name,
       shape_key(*interface_, called.shape()), plan.choice.kernel->row->config, *mismatch);
}

void BoundOperator::record(std::span<const std::int64_t> dims, const ChosenPlan* plan, Stream stream) const {
  const ForkGuard no_fork;
  if (dims.size() > dim_names_.size())
    return;  // with no database, only a caller that names its dims is counted
  Settings shape;
  for (std::size_t index = 0; index < dims.size(); ++index) {
    if (dims[index] < 0) return;
    shape.emplace_back(dim_names_[index], dims[index]);
  }
  shape.insert(shape.end(), options_.begin(), options_.end());
  const bool has_match = plan != nullptr && plan->choice.kernel != nullptr;
  const std::string_view match = !has_match         ? "none"
                                 : plan->is_between ? "between"
                                                    : name_of(plan->choice.match);
  record_shape(book_->switches().record, spec_.name, shape,
               {match, plan == nullptr || plan->declined, current_device(backend_).is_capturing(stream)});
}

}  // namespace tb
