#include "tuner/import/npy.hpp"

#include "tests/support/inputs.hpp"

namespace tb {
namespace {

using namespace std::string_literals;

std::string npy_file(const std::string& type, const std::string& order, const std::string& shape,
                     const std::string& data) {
  const std::string header =
      "{'descr': '" + type + "', 'fortran_order': " + order + ", 'shape': (" + shape + "), }\n";
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

TEST(Npy, GivesItsValuesInAnyType) {
  const HostArray halves =
      parse_npy(npy_file("<f2", "False", "1, 2", "\0\x3c\0\xc1"s), DataType::f32, "x.npy");
  EXPECT_THAT(halves.extents, testing::ElementsAre(1, 2));
  EXPECT_EQ(convert(halves.bytes, halves.type, DataType::bf16), "\x80\x3f\x20\xc0");  // 1 and -2.5
  EXPECT_EQ(convert(halves.bytes, halves.type, DataType::u8), "\1\0"s);
  EXPECT_EQ(convert("\1\0\0\0\0\0\0\x40"s, DataType::i64, DataType::u64), "\1\0\0\0\0\0\0\x40"s);
  EXPECT_EQ(parse_npy(npy_file("<V2", "False", "1,", "ab"), DataType::bf16, "x.npy").type, DataType::bf16);
}

TEST(Npy, WhatCannotBeReadIsNamed) {
  const auto refusal = [](const std::string& file) {
    return rejection([&] { parse_npy(file, DataType::f32, "x.npy"); });
  };
  using testing::HasSubstr;
  EXPECT_THAT(refusal("PK\3\4 an archive of arrays"), HasSubstr("x.npy: is no .npy file"));
  EXPECT_THAT(refusal(npy_file(">f4", "False", "1,", "abcd")), HasSubstr("elements of the type"));
  EXPECT_THAT(refusal(npy_file("<f4", "True", "1,", "abcd")), HasSubstr("Fortran's order"));
  EXPECT_THAT(refusal(npy_file("<f4", "False", "-1,", "abcd")), HasSubstr("is no size"));
  EXPECT_THAT(refusal(npy_file("<f4", "False", "4611686018427387904, 4", "")), HasSubstr("has 0 bytes"));
  const std::string whole = npy_file("<f4", "False", "1,", "abcd");
  for (std::size_t length = 0; length < whole.size(); ++length)
    EXPECT_THAT(refusal(whole.substr(0, length)), testing::StartsWith("x.npy: "));
}

}  // namespace
}  // namespace tb
