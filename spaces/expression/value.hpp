// What an expression computes, and what a parameter or an option holds: an exact number or a word.
// Words are interned, so a value is two machine words and compares without touching memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "spaces/expression/data_type.hpp"

namespace tb {

class Value {
 public:
  constexpr Value() = default;
  constexpr Value(std::int64_t integer) : numerator_(integer) {}  // NOLINT(google-explicit-constructor)
  static Value word(std::string_view text);
  static Value fraction(std::int64_t numerator, std::int64_t denominator);

  [[nodiscard]] bool is_word() const { return denominator_ == 0; }
  [[nodiscard]] bool is_integer() const { return denominator_ == 1; }
  [[nodiscard]] bool truth() const { return numerator_ != 0; }
  // These reject a value of another kind.
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] double real() const;
  [[nodiscard]] std::string_view text() const;
  // As a macro or a message spells it: 128, 0.5, bf16.
  [[nodiscard]] std::string to_string() const;
  [[nodiscard]] std::optional<DataType> data_type() const;  // the type that a word names

  // Unchecked, for the evaluator.
  [[nodiscard]] std::int64_t numerator() const { return numerator_; }
  [[nodiscard]] std::int64_t denominator() const { return denominator_; }

  friend bool operator==(const Value&, const Value&) = default;

 private:
  std::int64_t numerator_ = 0;    // for a word, its interned identity
  std::int64_t denominator_ = 1;  // in lowest terms and positive; 0 marks a word
};

// Reads "12", "-0.25" or "1e3" exactly. Empty for other text, and for a number beyond 64 bits.
std::optional<Value> parse_number(std::string_view text);

// A number, true or false in any letter case (as 1 or 0), or else a word.
Value parse_value(std::string_view text);

}  // namespace tb
