// The stand-in's librocblas.
#include <cstdio>

#include "tests/hip_standin/blas.hpp"

using namespace standin;

namespace {

struct RocblasHandle {
  void* stream = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

Element element_of(int type) {
  return type == 150 ? Element::f16 : type == 168 ? Element::bf16 : Element::f32;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int rocblas_create_handle(void** handle) {
  *handle = new RocblasHandle;
  return from_driver<bool()>("standin_is_capturing")() ? 1 : 0;
}

int rocblas_get_version_string(char* text, std::size_t room) {
  std::snprintf(text, room, "%s.standin", is_rocm_6() ? "4.3.0" : "5.0.0");
  return 0;
}

int rocblas_set_stream(void* handle, void* stream) {
  static_cast<RocblasHandle*>(handle)->stream = stream;
  return 0;
}

int rocblas_set_workspace(void* handle, void* address, std::size_t bytes) {
  static_cast<RocblasHandle*>(handle)->workspace = address;
  static_cast<RocblasHandle*>(handle)->workspace_bytes = bytes;
  return 0;
}

#define GEMM_PARAMETERS                                                                                      \
  void *handle, int trans_a, int trans_b, int m, int n, int k, const float *alpha, const void *a,            \
      int a_type, int lda, std::int64_t a_stride, const void *b, int b_type, int ldb, std::int64_t b_stride, \
      const float *beta, const void *c, int c_type, int ldc, std::int64_t c_stride, void *d, int d_type,     \
      int ldd, std::int64_t d_stride, int batch, int compute_type, int algo

int rocblas_gemm_strided_batched_ex(GEMM_PARAMETERS, int solution, unsigned flags) {
  if (compute_type != 151 || flags != 0) return 1;
  const auto& [stream, workspace, workspace_bytes] = *static_cast<RocblasHandle*>(handle);
  const Product product{m,
                        n,
                        k,
                        batch,
                        {a, element_of(a_type), lda, a_stride, trans_a == 112},
                        {b, element_of(b_type), ldb, b_stride, trans_b == 112},
                        {c, element_of(c_type), ldc, c_stride},
                        {d, element_of(d_type), ldd, d_stride},
                        *alpha,
                        *beta};
  return launch("rocBLAS", product, algo == 1 && solution > 0 ? solution : 1, workspace, workspace_bytes,
                stream);
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTNEXTLINE(misc-unused-parameters)
int rocblas_gemm_strided_batched_ex_get_solutions(GEMM_PARAMETERS, unsigned flags, int* list, int* size) {
  for (int index = 0; list != nullptr && index < std::min(*size, solution_count); ++index)
    list[index] = solution_count - index;
  if (list == nullptr) *size = solution_count;
  return 0;
}

}  // extern "C"
#pragma GCC visibility pop
