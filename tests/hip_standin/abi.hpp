// What a compiled module and the stand-in's libamdhip64 know of each other. Modules are compiled without
// system headers, so this file includes none.
#pragma once

namespace standin {

struct Dim3 {
  unsigned x, y, z;
};

// What gfx950's scaled matrix instructions take besides an operand's registers.
struct Scaling {
  bool is_fp4 = false;  // e2m1 in the first four registers; otherwise e4m3
  int exponent = 127;   // of the run of 32 along k whose number is that of the lane's group
};

// What the lanes of a wave do together. A lane's call returns once every live lane of its wave is waiting.
struct Services {
  void (*access)(const void* address, unsigned long bytes, bool write);  // checks a load or store
  void (*barrier)();
  unsigned long long (*exchange)(unsigned long long value, int source_lane);  // -1: the first active lane
  unsigned long long (*ballot)(bool vote);
  void (*matrix)(int instruction, const void* a, const void* b, void* sums, Scaling of_a, Scaling of_b);
  void (*copy_to_shared)(void* wave_target, const void* from, int bytes);  // null `from`: zeros
  void (*wait_for_copies)(int left);
  float (*decode_fp8)(unsigned char bits);
  unsigned char (*encode_fp8)(float value);
  void (*fault)(const char* message);  // does not return
  void (*sleep)();                     // lets the kernels of other threads run
};

// The module's variable `standin_state`, which describes the lane that is running.
struct State {
  const Services* services;
  Dim3 thread, block, block_size, grid_size;
  int lane;
  unsigned long stack, stack_bytes;
};

// The module's variable `standin_kernel_NAME`.
struct Kernel {
  void (*call)(void** arguments);
  int max_threads;
  int argument_count;
  const unsigned* argument_bytes;
};

// Every variable in shared memory is aligned to this, which leaves a gap after each that no access may hit.
inline constexpr unsigned long shared_variable_pitch = 256 * 1024UL;

}  // namespace standin
