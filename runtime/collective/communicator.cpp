#include "runtime/collective/communicator.hpp"

#include <bit>
#include <cstring>
#include <set>

#include "spaces/support/error.hpp"
#include "spaces/support/hash.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

struct Ticket {
  std::int64_t rank = 0;
  std::uint64_t choices = 0;
  PeerTicket memory;
};
static_assert(sizeof(Ticket) <= Communicator::ticket_bytes);

std::size_t size_class(std::int64_t n) {
  return std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(n, 1) - 1));
}

}  // namespace

Communicator::Communicator(std::shared_ptr<OpenBook> book, Backend backend, const RankGroup::Spec& spec,
                           const std::string& options)
    : book_(std::move(book)),
      device_(current_device(backend)),
      group_(device_, spec),
      options_(fmt::format("ranks={} {}", spec.ranks, options)) {
  choices_ = hash_bytes(fmt::format("{} {} {}", name_of(backend), spec.ranks, spec.most_bytes));
  std::set<std::string> names;
  for (const auto& [id, row] : book_->catalog().contents().definitions) {
    if (find_named(book_->catalog().interface(row.op).args, group_argument)) names.insert(row.op);
  }
  if (names.empty()) ask_to_tune("all_reduce", 8192);
  std::string refusal;
  for (const std::string& name : names) {
    try {
      choose(name);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::not_found) throw;
      refusal = error.what();
    }
  }
  if (collectives_.empty()) fail(ErrorKind::not_found, "{}", refusal);
}

void Communicator::ask_to_tune(std::string_view op, std::int64_t n) const {
  const Catalog& catalog = book_->catalog();
  catalog.ask_to_tune(fmt::format("{} has no {} for these ranks and options", catalog.contents().name, op),
                      device_.info().backend, op, fmt::format("n={} {}", n, options_));
}

void Communicator::choose(const std::string& name) {
  Collective collective{std::make_unique<BoundOperator>(
      book_, BoundOperator::Spec{
                 .name = name, .dims = "n", .options = options_, .backend = device_.info().backend})};
  // x and y at the worst alignment, since each rank's may differ.
  const std::array<CallArgument, 2> unaligned{{{.bits = 2}, {.bits = 2}}};
  for (std::int64_t n = 1;; n *= 2) {
    const ChosenPlan& plan =
        collective.by_class.emplace_back(collective.op->choose({.dims = {&n, 1}, .arguments = unaligned}));
    const KernelRow& kernel = *plan.choice.kernel->row;
    choices_ = hash_bytes(kernel.definition + kernel.config + kernel.options, choices_);
    if (staged_bytes(collective.op->problem(plan)) >= group_.spec().most_bytes) break;
  }
  collectives_.emplace(name, std::move(collective));
}

std::string Communicator::ticket() const {
  const Ticket own{group_.spec().rank, choices_, group_.ticket()};
  std::string bytes(ticket_bytes, '\0');
  std::memcpy(bytes.data(), &own, sizeof own);
  return bytes;
}

void Communicator::connect(std::string_view tickets) {
  if (tickets.size() != ranks() * ticket_bytes)
    reject("the tickets have {} bytes, and those of {} ranks have {}", tickets.size(), ranks(),
           ranks() * ticket_bytes);
  std::vector<PeerTicket> memories;
  for (int rank = 0; rank < ranks(); ++rank) {
    Ticket theirs;
    std::memcpy(&theirs, tickets.data() + rank * ticket_bytes, sizeof theirs);
    if (theirs.rank != rank)
      reject("ticket {} is not rank {}'s; give them in the order of the ranks", rank, rank);
    if (theirs.choices != choices_) {
      reject(
          "rank {} would run other kernels than rank {}; give every rank the same database, options and "
          "max_bytes",
          rank, group_.spec().rank);
    }
    memories.push_back(theirs.memory);
  }
  group_.connect(memories);
}

Communicator::Sized Communicator::resolve(std::string_view op, const Collective& collective, std::int64_t n) {
  if (n < 0) reject("{}: n is {}, and cannot be negative", op, n);
  const auto& by_class = collective.by_class;
  const StoredKernel& kernel = *by_class[std::min(size_class(n), by_class.size() - 1)].choice.kernel;
  const Definition& edition = *kernel.definition;
  const Settings settings = parse_settings(fmt::format("n={} {}", n, kernel.row->options));
  const Problem problem{edition, device_.info(), make_shape(edition, settings, device_.info().fp8())};
  if (staged_bytes(problem) > group_.spec().most_bytes)
    reject("{}: x has {} bytes, and the communicator's max_bytes is {}", op, staged_bytes(problem),
           group_.spec().most_bytes);
  const std::vector<Operand> operands = problem.operands();
  const auto tensor = [](const Operand& operand) {
    return Sized::Tensor{operand.type, operand.extents.back()};
  };
  Sized resolved{{tensor(operands[0]), tensor(operands[1])}, std::nullopt};
  if (problem.is_empty()) return resolved;
  if (const auto objection = problem.objection(kernel.config)) reject("{}: n={}: {}", op, n, *objection);
  resolved.plan.emplace(book_->program(device_, kernel), problem.launch(kernel.config));
  return resolved;
}

const Communicator::Sized& Communicator::sized(std::string_view op, std::int64_t n) {
  const auto found = collectives_.find(op);
  if (found == collectives_.end()) ask_to_tune(op, n);
  auto& by_n = found->second.by_n;
  if (const auto known = by_n.find(n); known != by_n.end()) return known->second;
  constexpr std::size_t most_sizes = 4096;
  if (by_n.size() == most_sizes) by_n.clear();
  return by_n.emplace(n, resolve(op, found->second, n)).first->second;
}

void Communicator::launch(std::string_view op, std::int64_t n, const void* x, void* y, Stream stream) {
  if (!group_.is_connected()) reject("{}: the ranks are not connected yet", op);
  if (&current_device(device_.info().backend) != &device_)
    reject("{}: the communicator was made for another device or context", op);
  const auto& [tensors, plan] = sized(op, n);
  if (!plan) return;
  if (x == nullptr || y == nullptr) reject("{}: {} is null", op, x == nullptr ? "x" : "y");
  if (x == y && tensors[0].elements != tensors[1].elements)
    reject("{}: y is written, and cannot be at the address of x", op);
  const std::array<CallArgument, 3> arguments{{{const_cast<void*>(x)}, {y}, {group_.address()}}};
  plan->launch(arguments, nullptr, stream);
  if (device_.info().backend == Backend::cpu) check(stream);
}

}  // namespace tb
