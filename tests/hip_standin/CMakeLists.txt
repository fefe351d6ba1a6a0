# The stand-in for ROCm (README.md), built into a folder that ROCM_PATH can name. It is never installed.
find_program(TUNEBOOK_CLANG NAMES clang++-22 clang++-21 clang++-20 clang++-19 DOC "Compiles kernels for the stand-in")
if(NOT TUNEBOOK_CLANG OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  message(STATUS "No HIP stand-in: it needs x86-64 and clang 19 or later")
  return()
endif()

set(root ${PROJECT_BINARY_DIR}/hip_standin)
set(TUNEBOOK_STANDIN ${root} PARENT_SCOPE)
set(TUNEBOOK_STANDIN_CACHE ${root}/cache CACHE PATH "Where the stand-in keeps compiled kernels")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${root}/lib)

# Sanitizers cannot follow the lanes' stacks, and the stand-in checks every access itself.
add_compile_options(-O2 -fno-sanitize=all)
add_link_options(-fno-sanitize=all)
include_directories(${PROJECT_SOURCE_DIR})
link_libraries(fmt::fmt-header-only ${CMAKE_DL_LIBS})

add_library(standin_common STATIC targets.cpp module.cpp)

add_library(standin_hip MODULE arithmetic.cpp devices.cpp driver.cpp execution.cpp fiber.cpp
  hip_device_api.cpp hip_stream_api.cpp shared_memory.cpp)
set_source_files_properties(arithmetic.cpp PROPERTIES COMPILE_OPTIONS "-O3;-march=x86-64-v3")
target_link_libraries(standin_hip PRIVATE standin_common)
set_target_properties(standin_hip PROPERTIES OUTPUT_NAME amdhip64)

add_library(standin_hiprtc MODULE code_object.cpp compiler.cpp hiprtc_api.cpp)
set_source_files_properties(code_object.cpp compiler.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_compile_definitions(standin_hiprtc PRIVATE XXH_INLINE_ALL STANDIN_CLANG="${TUNEBOOK_CLANG}"
  STANDIN_SOURCE="${CMAKE_CURRENT_SOURCE_DIR}" STANDIN_CACHE="${TUNEBOOK_STANDIN_CACHE}")
target_link_libraries(standin_hiprtc PRIVATE standin_common nlohmann_json::nlohmann_json)
set_target_properties(standin_hiprtc PROPERTIES OUTPUT_NAME hiprtc)

# In a folder of their own, so that only the tests that ask for them tune their solutions.
foreach(name hipblaslt rocblas)
  add_library(standin_${name} MODULE ${name}_api.cpp)
  target_compile_definitions(standin_${name} PRIVATE STANDIN_DRIVER="${root}/lib/libamdhip64.so")
  set_target_properties(standin_${name} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${root}/blas)
endforeach()

add_custom_target(hip_standin DEPENDS standin_hip standin_hiprtc standin_hipblaslt standin_rocblas)
