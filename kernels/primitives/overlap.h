// For a step with `overlap`, on any target.
#pragma once

#include "primitives/numbers.h"

namespace tb {

// Call before touching global memory, through pointers that are not __restrict__. It first lets the next
// kernel start, which waits in turn. So a GEMM can fetch its weights while the small kernels before it run.
TB_DEVICE void await_predecessor() {
#if TUNEBOOK_CUDA && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace tb
