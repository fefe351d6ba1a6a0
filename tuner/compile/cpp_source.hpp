// What lets ordinary CUDA and HIP source compile as it is: its system headers, and its C++ names.
#pragma once

#include <string>
#include <string_view>

#include "spaces/problem/problem.hpp"

namespace tb {

// Whether kernels/prelude/standard.h stands in for this header on a GPU, where compilers have no library.
bool is_standard_header(std::string_view name);

// The built-in file that gives a toolkit's 16-bit or 8-bit floats on every target; empty for other headers.
std::string_view floats_header_for(std::string_view name);

// Whether it declares a kernel that is not extern "C", and whose symbol only the compiler knows.
bool has_cpp_kernel(std::string_view source);

// Which of the headers that name types a source includes.
struct TypeHeaders {
  bool numbers = false;
  bool fp16 = false;
  bool bf16 = false;
  bool fp8 = false;
};

// Puts its value in the place of each macro, and for an element type the C++ type that the source has for it.
std::string spell_name(std::string_view name, const Macros& macros, const DeviceInfo& device,
                       const TypeHeaders& headers);

}  // namespace tb
