#include "tests/kernels/support/gemm_on_gpu.hpp"

#include "spaces/support/hash.hpp"

namespace tb::test {
namespace {

bool has(int member, std::string_view setting) {
  return gemm_family()[member].find(setting) != std::string::npos;
}

// Each chip draws other configs, so that together they cover more of a space.
int seed_of(const Rig& rig, int member) {
  return static_cast<int>(hash_bytes(rig.device().info().target) % 1000) + member;
}

}  // namespace

std::string check_family_member(Rig& rig, std::string_view variant, int member, int configs) {
  std::string dims = variant == "skinny" ? " m=19 n=96" : variant == "plain" ? " m=5 n=32" : " m=144 n=288";
  if (variant == "dot") dims = " m=3 n=38";
  const int k = (has_4_bit_weights(gemm_family()[member]) ? 640 : 592) +
                (variant == "dot" || variant == "skinny" ? 4096 : 0);
  dims += " k=" + std::to_string(k);
  GemmCase each{rig, gemm_family()[member] + dims, Rows::padded};
  return each.fault_of_sample(variant, configs, seed_of(rig, member));
}

std::string check_ragged_family_member(Rig& rig, int member) {
  std::string dims = has(member, "block") ? " m=67 n=160" : " m=67 n=150";
  dims += has_4_bit_weights(gemm_family()[member]) ? " k=640" : " k=531";
  GemmCase each{rig, gemm_family()[member] + dims, Rows::skewed};
  return each.fault_of_sample("tiled", 1, seed_of(rig, member));
}

bool serves(const DeviceInfo& device, std::string_view variant, int member) {
  if (variant == "plain" || variant == "reference") return true;
  if (variant != "dot" && device.target.starts_with("gfx1") && gemm_family()[member].starts_with("dtype=f32"))
    return false;
  if (has(member, "dtype=fp8 b_dtype=mxfp4") ? variant == "ping_pong" : variant == "scaled") return false;
  if (variant == "scaled") return device.target == "gfx950";
  if (variant == "ping_pong") return device.target == "gfx942" || device.target == "gfx950";
  return variant == "tiled" || (device.backend == Backend::hip && !has(member, "trans_"));
}

}  // namespace tb::test
