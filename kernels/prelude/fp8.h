// What <cuda_fp8.h> and <hip/hip_fp8.h> stand for, on every target and under both vendors' names.
#pragma once

#include "bf16.h"

#if TUNEBOOK_HIP && __has_include(<hip/hip_fp8.h>)
#include <hip/hip_fp8.h>
using __nv_fp8_e4m3 = __hip_fp8_e4m3;
using __nv_fp8_e5m2 = __hip_fp8_e5m2;
#else
#include "small_float.h"
#if TUNEBOOK_CUDA && __has_include(<cuda_fp8.h>)
#include <cuda_fp8.h>
#else
using __nv_fp8_e4m3 = tb::SmallFloat<tb::e4m3fn>;
using __nv_fp8_e5m2 = tb::SmallFloat<tb::e5m2>;
#endif
using __hip_fp8_e4m3 = __nv_fp8_e4m3;
using __hip_fp8_e5m2 = __nv_fp8_e5m2;
using __hip_fp8_e4m3_fnuz = tb::SmallFloat<tb::e4m3fnuz>;
#endif
