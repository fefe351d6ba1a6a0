// What <cuda_fp16.h> and <hip/hip_fp16.h> stand for, on every target.
#pragma once

#include <cstdint>  // which the toolkits' headers bring too

#if TUNEBOOK_CUDA && __has_include(<cuda_fp16.h>)
#include <cuda_fp16.h>
#elif !defined(HIP_INCLUDE_HIP_AMD_DETAIL_HIP_FP16_H)  // which hipRTC has built in
#include "small_float.h"
using __half = tb::SmallFloat<tb::f16>;
using __half2 = tb::SmallPair<__half>;
using half = __half;
using half2 = __half2;
TUNEBOOK_SMALL_FUNCTIONS(__half, half)
#endif
