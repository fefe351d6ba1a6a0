function(amd_tests name folder)
  tunebook_tests(${name} FOLDERS ${folder} LINK kernel_test_support nlohmann_json::nlohmann_json ${ARGN} LABELS kernels)
  target_compile_definitions(${name} PRIVATE TUNEBOOK_BIN="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
  add_dependencies(${name} tune gemm_example)
endfunction()

if(TUNEBOOK_STANDIN)
  amd_tests(amd_emulated_tests emulated standin_common)
  target_compile_definitions(amd_emulated_tests PRIVATE TUNEBOOK_STANDIN="${TUNEBOOK_STANDIN}"
    TUNEBOOK_SOURCE="${PROJECT_SOURCE_DIR}")
  add_dependencies(amd_emulated_tests hip_standin)
endif()

# conda-forge's ROCm needs a newer libstdc++ than the system's, and brings it, unless another is loaded already.
amd_tests(amd_rocm_tests rocm)
tunebook_stand_alone(amd_rocm_tests)

# The longest tests start first.
if(TUNEBOOK_STANDIN)
  set_tests_properties(amd_emulated_tests PROPERTIES COST 300 TIMEOUT 1500)
endif()
set_tests_properties(amd_rocm_tests PROPERTIES COST 200)
