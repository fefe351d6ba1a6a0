#include <algorithm>

#include "kernels/primitives/int4_layout.h"
#include "runtime/api/c_boundary.hpp"

tb_status tb_pack_int4(const int8_t* values, int64_t n, int64_t k, uint8_t* packed) {
  return tb::guarded([&] {
    int64_t count = 0;
    if (n < 0 || k < 0 || __builtin_mul_overflow(n, k, &count))
      tb::reject("cannot pack {} by {} weights", n, k);
    if (k % tb::int4_run != 0)
      tb::reject("k is {}, and 4-bit weights are packed in runs of {}", k, tb::int4_run);
    if (count == 0) return TB_OK;
    tb::required(values, "values");
    tb::required(packed, "packed");
    const int8_t* wide =
        std::find_if(values, values + count, [](int8_t value) { return value < -8 || value > 7; });
    if (wide != values + count) {
      tb::reject(
          "weight [{}, {}] is {}, and 4 bits hold -8 to 7; take 8 from unsigned weights and their zero "
          "points",
          (wide - values) / k, (wide - values) % k, int{*wide});
    }
    // Runs never straddle rows, so the matrix packs as one long row.
    std::fill_n(packed, count / 2, 0);
    for (int64_t index = 0; index < count; ++index) {
      const int64_t nibble = tb::int4_position(index);
      packed[nibble / 2] |= static_cast<uint8_t>((values[index] & 15) << (nibble % 2 * 4));
    }
    return TB_OK;
  });
}
