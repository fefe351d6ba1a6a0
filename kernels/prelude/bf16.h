// What <cuda_bf16.h> and <hip/hip_bf16.h> stand for, on every target and under both vendors' names.
#pragma once

#include "fp16.h"

#if TUNEBOOK_HIP && __has_include(<hip/hip_bf16.h>)
#include <hip/hip_bf16.h>
using __nv_bfloat16 = __hip_bfloat16;
using __nv_bfloat162 = __hip_bfloat162;
#else
#if TUNEBOOK_CUDA && __has_include(<cuda_bf16.h>)
#include <cuda_bf16.h>
#else
#include "small_float.h"
using __nv_bfloat16 = tb::SmallFloat<tb::bf16>;
using __nv_bfloat162 = tb::SmallPair<__nv_bfloat16>;
TUNEBOOK_SMALL_FUNCTIONS(__nv_bfloat16, bfloat16)
#endif
using __hip_bfloat16 = __nv_bfloat16;
using __hip_bfloat162 = __nv_bfloat162;
#endif
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
