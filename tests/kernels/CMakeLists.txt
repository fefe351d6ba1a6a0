tunebook_library(kernel_test_support support)
target_link_libraries(kernel_test_support PUBLIC tunebook_tuner)

tunebook_tests(kernel_tests FOLDERS . LINK kernel_test_support LABELS kernels)
target_include_directories(kernel_tests PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
target_compile_definitions(kernel_tests PRIVATE TUNEBOOK_BIN="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
add_dependencies(kernel_tests tune)
