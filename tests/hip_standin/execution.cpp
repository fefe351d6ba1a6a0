#include "tests/hip_standin/execution.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <random>
#include <utility>

#include "tests/hip_standin/arithmetic.hpp"
#include "tests/hip_standin/fiber.hpp"
#include "tests/hip_standin/shared_memory.hpp"

namespace standin {
namespace {

// What a lane is waiting for, in the order that a wave serves its lanes when they differ.
enum class Wait : std::uint8_t { nothing, exchange, ballot, matrix, barrier, finished };

struct Copy {
  std::uintptr_t target;
  std::size_t bytes;
  std::array<char, 16> data;
};

struct Lane {
  int index = 0;  // in the block
  Dim3 thread{};
  Range stack;
  Resumption resumption = nullptr;
  Wait wait = Wait::nothing;
  int argument = 0;  // a source lane or an instruction
  unsigned long long value = 0;
  MatrixOperands operands{};
  std::vector<Copy> copies;  // held back until their wait
};

class Execution;
thread_local Execution* running = nullptr;

class Execution {
 public:
  Execution(Launch& launch, const Target& target, const Allocations& memory)
      : launch_(launch),
        target_(target),
        memory_(memory),
        state_(*launch.module->state),
        shared_(*launch.module, launch.dynamic_shared_bytes),
        lanes_(launch.block.x * launch.block.y * launch.block.z) {
    for (std::string& argument : launch.arguments) arguments_.push_back(argument.data());
    for (int index = 0; Lane& lane : lanes_) {
      lane = {.index = index, .thread = unflatten(index, launch.block), .stack = fiber_stack(index)};
      if (index % target.wave_size == 0) {
        waves_.emplace_back(&lane, std::min<std::size_t>(target.wave_size, lanes_.size() - index));
      }
      ++index;
    }
    state_ = {.services = &services, .block_size = launch.block, .grid_size = launch.grid};
  }

  std::string run() {
    const std::uint64_t blocks = std::uint64_t{launch_.grid.x} * launch_.grid.y * launch_.grid.z;
    const bool backwards = random()() % 2 == 0 && std::getenv("HIP_STANDIN_BLOCKS_IN_ORDER") == nullptr;
    for (std::uint64_t block = 0; block < blocks && fault_.empty(); ++block) {
      state_.block = unflatten(backwards ? blocks - 1 - block : block, launch_.grid);
      run_block();
    }
    return fault_;
  }

 private:
  using Wave = std::span<Lane>;

  static std::minstd_rand& random() {
    static std::minstd_rand generator;
    return generator;
  }

  static Dim3 unflatten(std::uint64_t index, Dim3 size) {
    return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
            static_cast<unsigned>(index / size.x / size.y)};
  }

  // As on the chip, a barrier counts only the waves that have not ended.
  void run_block() {
    shared_.begin_block();
    for (Lane& lane : lanes_) {
      lane.resumption = start_fiber(lane.stack, [] { running->run_kernel(); });
      lane.wait = Wait::nothing;
    }
    for (bool at_barrier = true; at_barrier; shared_.pass_barrier()) {
      std::ranges::shuffle(waves_, random());
      for (const Wave wave : waves_) run_wave(wave);
      at_barrier = false;
      for (Lane& lane : lanes_) {
        if (lane.wait != Wait::barrier || !fault_.empty()) continue;
        lane.wait = Wait::nothing;
        at_barrier = true;
      }
    }
  }

  void run_wave(Wave wave) {
    while (true) {
      Wait next = Wait::finished;
      for (Lane& lane : wave) {
        if (!fault_.empty()) return;
        if (lane.wait == Wait::nothing) resume(lane);
        next = std::min(next, lane.wait);
      }
      if (next >= Wait::barrier) return;
      if (next == Wait::matrix) {
        serve_matrix(wave);
      } else {
        serve_exchange(wave, next);
      }
      for (Lane& lane : wave) lane.wait = lane.wait == next ? Wait::nothing : lane.wait;
    }
  }

  // An inactive lane supplies zero.
  static void serve_exchange(Wave wave, Wait kind) {
    std::array<unsigned long long, 64> values{};
    unsigned long long active = 0;
    unsigned long long votes = 0;
    for (std::size_t i = 0; i < wave.size(); ++i) {
      if (wave[i].wait != kind) continue;
      values[i] = wave[i].value;
      active |= 1ULL << i;
      votes |= (values[i] & 1) << i;
    }
    for (Lane& lane : wave) {
      if (lane.wait != kind) continue;
      const int source = lane.argument < 0 ? std::countr_zero(active) : lane.argument % 64;
      lane.value = kind == Wait::ballot ? votes : values[source];
    }
  }

  void serve_matrix(Wave wave) {
    lane_ = &*std::ranges::find(wave, Wait::matrix, &Lane::wait);
    const Instruction& instruction = instructions()[lane_->argument];
    const std::size_t bytes = instruction.input_elements() * instruction.element_bytes();
    std::array<MatrixOperands, 64> operands;
    for (std::size_t i = 0; std::cmp_less(i, target_.wave_size); ++i) {
      if (i >= wave.size() || wave[i].wait != Wait::matrix || wave[i].argument != lane_->argument) {
        return note_fault(fmt::format("only part of a wave reaches {}", instruction.name));
      }
      operands[i] = wave[i].operands;
      if (instruction.mirrored && (std::memcmp(operands[i].a, operands[i % 16].a, bytes) != 0 ||
                                   std::memcmp(operands[i].b, operands[i % 16].b, bytes) != 0)) {
        return note_fault(fmt::format("the halves of a wave give {} different operands", instruction.name));
      }
    }
    multiply(target_, lane_->argument, operands);
  }

  void resume(Lane& lane) {
    lane_ = &lane;
    state_.thread = lane.thread;
    state_.lane = lane.index & (target_.wave_size - 1);
    state_.stack = lane.stack.begin;
    state_.stack_bytes = lane.stack.bytes;
    standin_switch(&scheduler_, lane.resumption);
  }

  void note_fault(std::string_view what) {
    fault_ = fmt::format("{} (thread {} of block {},{},{})", what, lane_->index, state_.block.x,
                         state_.block.y, state_.block.z);
  }

  // The rest runs on a lane's fiber.

  void run_kernel() {
    launch_.kernel->call(arguments_.data());
    wait_for_copies(0);
    wait(Wait::finished);
  }

  unsigned long long wait(Wait wait, int argument = 0, unsigned long long value = 0) {
    Lane& lane = *lane_;
    lane.wait = wait;
    lane.argument = argument;
    lane.value = value;
    standin_switch(&lane.resumption, scheduler_);
    return lane.value;
  }

  // The fiber is never resumed, so it must own nothing by then.
  void stop_if_faulty() {
    if (!fault_.empty()) wait(Wait::finished);
  }

  void use_shared(std::uintptr_t address, std::size_t bytes, SharedMemory::Use use) {
    if (const auto wrong = shared_.use(address, bytes, use, lane_->index / target_.wave_size);
        !wrong.empty()) {
      note_fault(wrong);
    }
    stop_if_faulty();
  }

  void access(const void* pointer, std::size_t bytes, bool write) {
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    if (launch_.module->shared_area.holds(address, 0)) {
      return use_shared(address, bytes, write ? SharedMemory::Use::write : SharedMemory::Use::read);
    }
    if (launch_.module->image.holds(address, bytes)) return;
    if (auto after = memory_.upper_bound(address); after != memory_.begin()) {
      const auto [begin, size] = *--after;
      if (Range{begin, size}.holds(address, bytes)) return;
    }
    note_fault(
        fmt::format("a {} of {} bytes at {} is out of bounds", write ? "write" : "read", bytes, pointer));
    stop_if_faulty();
  }

  void copy_to_shared(void* wave_target, const void* from, std::size_t bytes) {
    if (std::cmp_greater(bytes, target_.widest_copy) || bytes < 4) {
      note_fault(fmt::format("{} has no direct copy of {} bytes a lane", target_.name, bytes));
      stop_if_faulty();
    }
    Copy copy{reinterpret_cast<std::uintptr_t>(wave_target) + state_.lane * bytes, bytes, {}};
    if (from != nullptr) {
      access(from, bytes, false);
      std::memcpy(copy.data.data(), from, bytes);
    }
    use_shared(copy.target, bytes, SharedMemory::Use::start_copy);
    lane_->copies.push_back(copy);
  }

  // The chip's counter also counts ordinary loads, so there a copy may arrive sooner than here, but not
  // later.
  void wait_for_copies(std::size_t left) {
    std::vector<Copy>& copies = lane_->copies;
    if (copies.size() <= left || left == 63) return;  // the counter's largest value waits for nothing
    for (const Copy& copy : std::span{copies}.first(copies.size() - left)) {
      use_shared(copy.target, copy.bytes, SharedMemory::Use::end_copy);
      std::memcpy(reinterpret_cast<void*>(copy.target), copy.data.data(), copy.bytes);
    }
    copies.erase(copies.begin(), copies.end() - left);
  }

  static const Services services;

  Launch& launch_;
  const Target& target_;
  const Allocations& memory_;
  State& state_;
  SharedMemory shared_;
  std::vector<Lane> lanes_;
  std::vector<Wave> waves_;
  std::vector<void*> arguments_;
  Lane* lane_ = nullptr;
  Resumption scheduler_ = nullptr;
  std::string fault_;
};

const Services Execution::services{
    .access = [](const void* at, unsigned long bytes, bool write) { running->access(at, bytes, write); },
    .barrier = [] { running->wait(Wait::barrier); },
    .exchange = [](unsigned long long value, int lane) { return running->wait(Wait::exchange, lane, value); },
    .ballot = [](bool vote) { return running->wait(Wait::ballot, 0, vote ? 1 : 0); },
    .matrix =
        [](int instruction, const void* a, const void* b, void* sums, Scaling of_a, Scaling of_b) {
          running->lane_->operands = {a, b, sums, of_a, of_b};
          running->wait(Wait::matrix, instruction);
        },
    .copy_to_shared = [](void* to, const void* from, int bytes) { running->copy_to_shared(to, from, bytes); },
    .wait_for_copies =
        [](int left) {
          running->wait_for_copies(left);
          running->wait(
              Wait::ballot);  // the wait is the wave's, so a lane may then read its neighbours' bytes
        },
    .decode_fp8 = [](unsigned char bits) { return decode_fp8(running->target_, bits); },
    .encode_fp8 = [](float value) { return encode_fp8(running->target_, value); },
    .fault =
        [](const char* message) {
          running->note_fault(message);
          running->stop_if_faulty();
        },
    .sleep = let_other_threads_run,
};

}  // namespace

std::string execute(Launch launch, const Target& target, const Allocations& memory) {
  Execution execution{launch, target, memory};
  running = &execution;
  std::string fault = execution.run();
  running = nullptr;
  return fault;
}

}  // namespace standin
