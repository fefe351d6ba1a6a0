// Every typed call of the release, as a program of that time makes it. Prints where the structs' fields lie,
// and the first bits of each output. app.py makes the same calls.
#include <algorithm>
#include <bit>
#include <cstdio>
#include <deque>
#include <thread>
#include <tunebook/attention.hpp>
#include <tunebook/communicator.hpp>
#include <tunebook/decode.hpp>
#include <tunebook/moe.hpp>
#include <tunebook/rows.hpp>

using namespace tunebook;

namespace {

void print_layouts() {
#define LAYOUT(Struct, fields)          \
  {                                     \
    using Type = Struct;                \
    std::printf("layout " #Struct ":"); \
    fields std::puts("");               \
  }
#define AT(field) std::printf(" %zu+%zu", offsetof(Type, field), sizeof(Type::field));
  // clang-format off
  LAYOUT(LaunchOptions, AT(stream) AT(workspace) AT(workspace_bytes))
  LAYOUT(OpOptions, AT(backend) AT(only_if_faster))
  LAYOUT(GemmOptions, AT(dtype) AT(a_dtype) AT(b_dtype) AT(out_dtype) AT(scale) AT(group_size)
      AT(zero_points) AT(bias) AT(activation) AT(residual) AT(trans_a) AT(trans_b))
  LAYOUT(GemmCall, AT(m) AT(n) AT(k) AT(batch) AT(a) AT(b) AT(c) AT(a_scale) AT(b_scale) AT(b_zero) AT(bias)
      AT(residual) AT(lda) AT(ldb) AT(ldc) AT(ldr) AT(a_batch_stride) AT(b_batch_stride) AT(c_batch_stride)
      AT(residual_batch_stride))
  LAYOUT(NormBackwardOptions, AT(dtype) AT(bias) AT(residual))
  LAYOUT(NormOptions, AT(dtype) AT(bias) AT(residual) AT(out_dtype) AT(scale) AT(dynamic) AT(statistics))
  LAYOUT(NormCall, AT(tokens) AT(width) AT(x) AT(weight) AT(y) AT(eps) AT(bias) AT(residual) AT(sum)
      AT(given_scale) AT(scale) AT(mean) AT(rstd) AT(ldx) AT(ldy) AT(ldr) AT(lds))
  LAYOUT(NormBackwardCall, AT(tokens) AT(width) AT(dy) AT(x) AT(weight) AT(rstd) AT(dx) AT(d_weight)
      AT(mean) AT(d_bias) AT(d_sum) AT(ldy) AT(ldx) AT(lddx) AT(lds))
  LAYOUT(QuantizeOptions, AT(dtype) AT(out_dtype) AT(scale) AT(dynamic) AT(group_size))
  LAYOUT(DequantizeOptions, AT(dtype) AT(in_dtype) AT(scale) AT(group_size))
  LAYOUT(ActivationBackwardOptions, AT(dtype) AT(function) AT(gated))
  LAYOUT(ActivationOptions, AT(dtype) AT(function) AT(gated) AT(out_dtype) AT(scale) AT(dynamic)
      AT(group_size))
  LAYOUT(ScaledCall, AT(tokens) AT(width) AT(x) AT(y) AT(given_scale) AT(scale) AT(ldx) AT(ldy))
  LAYOUT(DequantizeCall, AT(tokens) AT(width) AT(x) AT(scale) AT(y) AT(ldx) AT(ldy))
  LAYOUT(ActivationBackwardCall, AT(tokens) AT(width) AT(dy) AT(x) AT(dx) AT(ldy) AT(ldx) AT(lddx))
  LAYOUT(ElementwiseOptions, AT(dtype) AT(operation) AT(broadcast))
  LAYOUT(ElementwiseCall, AT(tokens) AT(width) AT(a) AT(b) AT(y) AT(lda) AT(ldb) AT(ldy))
  LAYOUT(RopeOptions, AT(dtype) AT(table_dtype) AT(interleaved) AT(positions) AT(cache) AT(backward))
  LAYOUT(RopeCall, AT(tokens) AT(heads) AT(kv_heads) AT(head_dim) AT(rotary_dim) AT(table_rows) AT(pages)
      AT(page_size) AT(q) AT(k) AT(cos_sin) AT(positions) AT(v) AT(k_cache) AT(v_cache) AT(slots)
      AT(q_strides) AT(k_strides) AT(v_strides) AT(k_cache_strides) AT(v_cache_strides))
  LAYOUT(AttentionBackwardOptions, AT(dtype) AT(causal) AT(packed))
  LAYOUT(AttentionOptions, AT(dtype) AT(causal) AT(packed) AT(lse))
  LAYOUT(AttentionShape, AT(tokens) AT(heads) AT(kv_heads) AT(head_dim) AT(value_dim) AT(kv_tokens)
      AT(sequences) AT(window))
  LAYOUT(AttentionCall, AT(shape) AT(q) AT(k) AT(v) AT(o) AT(lse) AT(q_starts) AT(k_starts) AT(scale))
  LAYOUT(AttentionBackwardCall, AT(shape) AT(q) AT(k) AT(v) AT(o) AT(lse) AT(d_o) AT(dq) AT(dk) AT(dv)
      AT(q_starts) AT(k_starts) AT(scale))
  LAYOUT(MlaDecodeOptions, AT(dtype) AT(cache_dtype))
  LAYOUT(PagedAttentionOptions, AT(dtype) AT(cache_dtype) AT(head_dim))
  LAYOUT(PagedAttentionCall, AT(batch) AT(heads) AT(kv_heads) AT(context) AT(query_tokens) AT(page_size)
      AT(pages) AT(window) AT(q) AT(k_cache) AT(v_cache) AT(page_table) AT(lengths) AT(out) AT(scale)
      AT(k_scale) AT(v_scale) AT(q_strides) AT(out_strides) AT(k_cache_strides) AT(v_cache_strides)
      AT(table_stride))
  LAYOUT(MlaDecodeCall, AT(batch) AT(heads) AT(context) AT(query_tokens) AT(page_size) AT(pages) AT(q)
      AT(kv_cache) AT(page_table) AT(lengths) AT(out) AT(scale) AT(kv_scale) AT(q_strides) AT(out_strides)
      AT(page_stride) AT(slot_stride) AT(table_stride))
  LAYOUT(MoeOptions, AT(dtype) AT(w_dtype) AT(scale) AT(group_size) AT(zero_points) AT(function) AT(routing)
      AT(renormalize) AT(logits_dtype))
  LAYOUT(MoeCall, AT(tokens) AT(hidden) AT(inner) AT(experts) AT(top_k) AT(shared_experts) AT(groups)
      AT(top_groups) AT(x) AT(logits) AT(gate_up) AT(down) AT(y) AT(routed_scale) AT(bias) AT(gate_up_scale)
      AT(down_scale) AT(gate_up_zero) AT(down_zero) AT(ldx) AT(ld_logits) AT(ldy))
  LAYOUT(HeadStrides, AT(token) AT(head))
  LAYOUT(CacheStrides, AT(page) AT(slot) AT(head))
  LAYOUT(CommunicatorOptions, AT(rank) AT(ranks) AT(dtype) AT(max_bytes) AT(timeout_ms) AT(backend))
  // clang-format on
}

float value(int i, int seed) { return static_cast<float>((i * (2 * seed + 5) + seed) % 17 - 8) / 8; }

std::uint16_t* tensor(int count, int seed = 0) {
  static std::deque<std::vector<std::uint16_t>> all;
  auto& made = all.emplace_back();
  for (int i = 0; i < count; ++i) made.push_back(std::bit_cast<std::uint32_t>(value(i, seed)) >> 16);
  return made.data();
}

void print(const char* name, const std::uint16_t* values, int count = 16) {
  std::printf("%s:", name);
  for (int i = 0; i < count; ++i) std::printf(" %04x", values[i]);
  std::puts("");
}

void call_on_rows(const Book& book) {
  auto *x = tensor(16), *other = tensor(16, 1), *weight = tensor(8, 2), *bias = tensor(8, 3), *y = tensor(16),
       *z = tensor(16);
  Gemm{book, {.bias = true, .activation = "relu", .residual = true}}({.m = 2,
                                                                      .n = 8,
                                                                      .k = 16,
                                                                      .a = tensor(32),
                                                                      .b = tensor(128, 1),
                                                                      .c = y,
                                                                      .bias = weight,
                                                                      .residual = tensor(16, 3)});
  print("gemm", y);
  RmsNorm{book, {.residual = true}}(
      {.tokens = 2, .width = 8, .x = x, .weight = weight, .y = y, .residual = other, .sum = z});
  print("rmsnorm", y);
  LayerNorm{book}({2, 8, x, weight, y, 0.25F, bias});
  print("layernorm", y);
  const float rstd[] = {1.5F, 2}, mean[] = {0.25F, -0.5F};
  RmsNormBackward{book}({2, 8, other, x, weight, rstd, y, z});
  print("rmsnorm_backward", y);
  LayerNormBackward{book}({2, 8, other, x, weight, rstd, y, z, mean, z + 8});
  print("layernorm_backward", y);
  Activation{book, {.function = "gelu", .gated = true}}({2, 8, tensor(32), y});
  print("activation", y);
  ActivationBackward{book}({2, 8, other, x, y});
  print("activation_backward", y);
  std::int8_t stored[16];
  float scales[2];
  Quantize{book}({.tokens = 2, .width = 8, .x = x, .y = stored, .scale = scales});
  Dequantize{book}({2, 8, stored, scales, y});
  print("quantize and dequantize", y);
  Elementwise{book, {.operation = "multiply", .broadcast = "row"}}({2, 8, x, weight, y});
  print("elementwise", y);

  const Moe moe{book};
  const MoeCall call{.tokens = 2,
                     .hidden = 8,
                     .inner = 8,
                     .experts = 3,
                     .top_k = 2,
                     .x = x,
                     .logits = tensor(6, 1),
                     .gate_up = tensor(384, 2),
                     .down = tensor(192, 3),
                     .y = y};
  const DeviceMemory workspace{TB_BACKEND_CPU, moe.workspace_size(call)};
  moe(call, {.workspace = workspace.data(), .workspace_bytes = workspace.size()});
  print("moe", y);
}

void call_on_heads(const Book& book) {
  auto *q = tensor(24), *k = tensor(12, 1), *v = tensor(12, 2), *o = tensor(1024), *dq = tensor(24);
  const AttentionShape shape{.tokens = 3, .heads = 2, .kv_heads = 1, .head_dim = 4};
  float lse[6];
  Attention{book, {.lse = true}}({.shape = shape, .q = {q}, .k = {k}, .v = {v}, .o = {o}, .lse = lse});
  print("attention", o);
  AttentionBackward{book}(
      {shape, {q}, {k}, {v}, {o}, lse, {tensor(24, 3)}, {dq}, {tensor(12)}, {tensor(12)}});
  print("attention_backward", dq);

  float cos_sin[16];
  for (int i = 0; i < 16; ++i) cos_sin[i] = value(i, 3);
  const std::int64_t positions[] = {3, 0, 2}, slots[] = {1, 3, 0};
  auto* k_cache = tensor(16);
  Rope{book,
       {.cache = true}}({3, 2, 1, 4, 0, 4, 2, 2, q, k, cos_sin, positions, v, k_cache, tensor(16), slots});
  print("rope", q);
  print("rope's cache", k_cache);

  const std::int32_t table[] = {1, 0}, length = 3;
  PagedAttention{book, {.head_dim = 64}}({.batch = 1,
                                          .heads = 2,
                                          .kv_heads = 1,
                                          .context = 4,
                                          .page_size = 2,
                                          .q = tensor(128),
                                          .k_cache = tensor(256, 1),
                                          .v_cache = tensor(256, 2),
                                          .page_table = table,
                                          .lengths = &length,
                                          .out = o,
                                          .scale = 0.125F});
  print("paged_attention", o);
  MlaDecode{book}({.batch = 1,
                   .heads = 2,
                   .context = 4,
                   .page_size = 2,
                   .q = tensor(1152),
                   .kv_cache = tensor(2304, 1),
                   .page_table = table,
                   .lengths = &length,
                   .out = o,
                   .scale = 0.03125F});
  print("mla_decode", o);
}

void call_collectives(const Book& book) {
  Communicator first{book, {.rank = 0, .ranks = 2}}, second{book, {.rank = 1, .ranks = 2}};
  const auto run = [tickets = first.ticket() + second.ticket()](Communicator* rank, const void* x,
                                                                std::uint16_t* y) {
    rank->connect(tickets);
    rank->all_reduce(8, x, y);
    rank->all_gather(8, x, y + 8);
    rank->reduce_scatter(8, x, y + 24);
    rank->check();
  };
  auto *x = tensor(16), *y = tensor(32);
  const std::jthread other{run, &second, tensor(16, 1), tensor(32)};
  run(&first, x, y);
  print("collectives", y, 32);
}

}  // namespace

int main(int argc, char** argv) {
  print_layouts();
  const Book book{argv[argc - 1]};
  call_on_rows(book);
  call_on_heads(book);
  call_collectives(book);
}
