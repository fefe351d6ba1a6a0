// PyTorch TunableOp's untuned and result files. A row opens with two signatures, in BLAS's column-major
// terms:
//
//   GemmStridedBatchedTunableOp_Half_NN,nn_64_256_256_B_12_ld_64_256_64
//   ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_4096_16_14336_ld_..._rw_1_bias_None
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/import/gemm_row.hpp"
#include "tuner/import/readers.hpp"

namespace tb {
namespace {

constexpr std::string_view marker = "tunableop_";

// "float8_e4m3fn_bfloat16_tn" holds two types: a part that opens with a layout (e4m3, x2) continues one.
std::vector<std::string> types_in(std::string_view signature) {
  std::vector<std::string> types;
  for (const std::string_view part : split(signature, "_")) {
    if (!types.empty() && (part[0] == 'e' || part[0] == 'x')) {
      types.back().append("_").append(part);
    } else {
      types.emplace_back(part);
    }
  }
  if (!types.empty()) types.pop_back();  // the transposes
  return types;
}

GemmRow read_row(std::string_view operation, std::string_view sizes, const std::string& place) {
  const std::size_t mark = operation.find(marker);
  const std::string_view kind = operation.substr(0, mark);
  const auto types = types_in(operation.substr(mark + marker.size()));
  const auto parts = split(sizes, "_");
  if (types.empty() || parts.size() < 4 || parts[0].size() != 2) {
    reject("{}: expected signatures such as GemmTunableOp_Half_TN,tn_4096_16_4096", place);
  }
  const auto after = [&](std::string_view label) {
    const auto found = std::ranges::find(parts, label);
    return found == parts.end() || found + 1 == parts.end() ? std::string_view{} : found[1];
  };
  GemmRow row{read_size(parts[1], "m", place), read_size(parts[2], "n", place),
              read_size(parts[3], "k", place)};
  row.a_type = types[0];
  if (types.size() == 3) row.b_type = types[1], row.out_type = types[2];
  if (kind == "gemmstridedbatched") row.batch = read_size(after("b"), "batch", place);
  if (kind == "gemmandbias" || (!after("bias").empty() && after("bias") != "none"))
    row.options.emplace_back("bias", 1);
  if (kind == "scaledgemm")
    row.options.emplace_back("scale", Value::word(after("rw") == "1" ? "token_channel" : "tensor"));
  if (kind != "gemm" && kind != "gemmandbias" && kind != "gemmstridedbatched" && kind != "scaledgemm") {
    row.unsupported = no_such_operator("TunableOp's " + quote(kind));
  }
  row.swap_from_blas(read_transpose(parts[0].substr(0, 1), "transa", place),
                     read_transpose(parts[0].substr(1), "transb", place));
  return row;
}

}  // namespace

std::optional<ShapeEntry> read_tunableop_row(std::string_view line, const std::string& place) {
  const std::string lower = lower_case(line);
  const auto cells = split(lower, ",;|\t \"");
  const auto operation = std::ranges::find_if(cells, [](std::string_view cell) {
    return cell.find(marker) != std::string_view::npos && cell.find("gemm") < cell.find(marker);
  });
  const auto sizes = std::ranges::find_if(cells, [](std::string_view cell) {
    return cell.find_first_not_of("nt") == 2 && cell[2] == '_' && cell.find_first_of("0123456789") == 3;
  });
  if (operation == cells.end() || (operation != cells.begin() && sizes == cells.end())) return std::nullopt;
  return gemm_entry(read_row(*operation, sizes != cells.end() ? *sizes : "", place), {.place = place});
}

}  // namespace tb
