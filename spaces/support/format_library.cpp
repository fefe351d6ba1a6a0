// The out-of-line part of fmt 9, compiled once. Debian ships it only as a shared library, which other
// machines may lack, and the header-only form adds five seconds to the compile of every file.
#ifndef FMT_HEADER_ONLY
#include <fmt/format-inl.h>

#include <locale>

// NOLINTNEXTLINE(misc-unused-alias-decls): only explicit instantiations use it
namespace internals = fmt::detail;
template internals::dragonbox::decimal_fp<float> internals::dragonbox::to_decimal(float) noexcept;
template internals::dragonbox::decimal_fp<double> internals::dragonbox::to_decimal(double) noexcept;
template internals::thousands_sep_result<char> internals::thousands_sep_impl(locale_ref);
template char internals::decimal_point_impl(locale_ref);
template void internals::vformat_to(buffer<char>&, fmt::string_view, fmt::format_args, locale_ref);
#endif
