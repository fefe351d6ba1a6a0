// The stand-in's libhipblaslt, as of ROCm 7, or with HIP_STANDIN_ROCM=6 as of 6.3. HIP_STANDIN_BLASLT makes
// it `fail` to start, `crash` in its heuristic, or find `nothing`.
#include <algorithm>
#include <array>
#include <map>

#include "tests/hip_standin/blas.hpp"

using namespace standin;

namespace {

constexpr int invalid = 3;
constexpr int not_supported = 9;

using Attributes = std::map<int, std::int64_t>;

struct Layout {
  int type;
  std::int64_t rows, columns, stride;
  Attributes attributes{{0, 1}, {1, 0}};  // the batch's count and stride
};

struct Algo {
  std::array<int, 4> data;
  std::size_t max_workspace_bytes;
};

struct HeuristicResult {
  Algo algo;
  std::size_t workspace_size;
  int state;
  float waves;
  std::array<int, 4> reserved;
};

bool tables_are_read = false;  // which only the heuristic does

bool is(std::string_view defect) {
  const char* given = std::getenv("HIP_STANDIN_BLASLT");
  return given != nullptr && given == defect;
}

int set(Attributes& attributes, int attribute, const void* value, std::size_t bytes) {
  std::memcpy(&(attributes[attribute] = 0), value, bytes);
  return 0;
}

Matrix matrix_of(const void* data, const Layout& layout, bool transposed = false) {
  const std::map<int, Element> types{
      {0, Element::f32}, {2, Element::f16}, {14, Element::bf16}, {1000, Element::e4m3fnuz}};
  return {data, types.at(layout.type), layout.stride, layout.attributes.at(1), transposed};
}

template <class T>
int make(T** handle, T value = {}) {
  *handle = new T{std::move(value)};
  return 0;
}

template <class T>
int destroy(T* handle) {
  delete handle;
  return 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// The real one zeroes memory on the default stream, and exits if a capture forbids that.
int hipblasLtCreate(void** handle) {
  if (from_driver<bool()>("standin_is_capturing")()) std::_Exit(1);
  *handle = &tables_are_read;
  return is("fail") ? 1 : 0;
}

int hipblasLtGetVersion(void* /*handle*/, int* version) {
  *version = is_rocm_6() ? 1000 : 100000;
  return 0;
}

int hipblasLtGetGitRevision(void* /*handle*/, char* revision) {
  std::memcpy(revision, "standin", sizeof "standin");
  return 0;
}

int hipblasLtMatmulDescCreate(void** product, int compute, int scale) {
  return compute == 2 && scale == 0 ? make(reinterpret_cast<Attributes**>(product)) : not_supported;
}
int hipblasLtMatmulPreferenceCreate(void** preference) {
  return make(reinterpret_cast<Attributes**>(preference));
}
int hipblasLtMatrixLayoutCreate(void** layout, int type, std::int64_t rows, std::int64_t columns,
                                std::int64_t stride) {
  return stride >= rows ? make(reinterpret_cast<Layout**>(layout), {type, rows, columns, stride}) : invalid;
}
int hipblasLtMatmulDescDestroy(void* product) { return destroy(static_cast<Attributes*>(product)); }
int hipblasLtMatmulPreferenceDestroy(void* preference) {
  return destroy(static_cast<Attributes*>(preference));
}
int hipblasLtMatrixLayoutDestroy(void* layout) { return destroy(static_cast<Layout*>(layout)); }

int hipblasLtMatmulDescSetAttribute(void* product, int attribute, const void* value, std::size_t bytes) {
  const bool for_vectors =
      is_rocm_6() ? attribute == 102 || attribute == 103 : attribute == 31 || attribute == 32;
  return attribute <= 6 || for_vectors ? set(*static_cast<Attributes*>(product), attribute, value, bytes)
                                       : invalid;
}
int hipblasLtMatmulPreferenceSetAttribute(void* preference, int attribute, const void* value,
                                          std::size_t bytes) {
  return attribute == 1 && bytes == 8 ? set(*static_cast<Attributes*>(preference), attribute, value, bytes)
                                      : invalid;
}
int hipblasLtMatrixLayoutSetAttribute(void* layout, int attribute, const void* value, std::size_t bytes) {
  return attribute <= 1 ? set(static_cast<Layout*>(layout)->attributes, attribute, value, bytes) : invalid;
}

int hipblasLtMatmulAlgoGetHeuristic(void* /*handle*/, void* /*product*/, void* /*a*/, void* /*b*/,
                                    void* /*c*/, void* /*d*/, void* preference, int wanted, void* results,
                                    int* found) {
  if (is("crash")) std::abort();
  tables_are_read = true;
  const auto most_workspace = static_cast<std::size_t>(static_cast<Attributes*>(preference)->at(1));
  *found = is("nothing") ? 0 : std::min(wanted, solution_count);
  for (int solution = 1; solution <= *found; ++solution)
    static_cast<HeuristicResult*>(results)[solution - 1] = {
        {{solution}, most_workspace}, solution == fastest_solution ? needed_workspace : 0};
  return 0;
}

int hipblasLtMatmul(void* /*handle*/, void* description, const float* alpha, const void* a,
                    const void* a_layout, const void* b, const void* b_layout, const float* beta,
                    const void* c, const void* c_layout, void* d, const void* d_layout, const void* algorithm,
                    void* workspace, std::size_t workspace_bytes, void* stream) {
  Attributes& given = *static_cast<Attributes*>(description);
  const auto layout = [](const void* handle) -> const Layout& { return *static_cast<const Layout*>(handle); };
  const auto scales = [&](int attribute) { return std::bit_cast<const float*>(given[attribute]); };
  const bool old_vectors = given[102] != 0;
  const Product product{.m = layout(d_layout).rows,
                        .n = layout(d_layout).columns,
                        .k = given[0] == 112 ? layout(a_layout).rows : layout(a_layout).columns,
                        .batch = layout(d_layout).attributes.at(0),
                        .a = matrix_of(a, layout(a_layout), given[0] == 112),
                        .b = matrix_of(b, layout(b_layout), given[1] == 112),
                        .c = matrix_of(c, layout(c_layout)),
                        .d = matrix_of(d, layout(d_layout)),
                        .alpha = *alpha,
                        .beta = *beta,
                        .bias = (given[2] & 4) != 0 ? scales(3) : nullptr,
                        .a_scale = scales(old_vectors ? 102 : 5),
                        .b_scale = scales(old_vectors ? 103 : 6),
                        .scale_vectors = old_vectors || (given[31] == 3 && given[32] == 3),
                        .relu = (given[2] & 2) != 0};
  const Algo& algo = *static_cast<const Algo*>(algorithm);
  if (!tables_are_read || (given[2] & 32) != 0) return not_supported;
  return launch("hipBLASLt", product, algo.data[0], workspace,
                std::min(workspace_bytes, algo.max_workspace_bytes), stream);
}

}  // extern "C"
#pragma GCC visibility pop
