add_test(NAME manual COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_manual.py $<TARGET_FILE:tune>)
set_tests_properties(manual PROPERTIES LABELS docs)

# Every page that has commands to run. .ci/python follows those that run Python, with the installed package.
file(GLOB pages ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
foreach(page ${pages})
  cmake_path(GET page STEM name)
  file(STRINGS ${page} blocks REGEX "^```console")
  if(blocks AND NOT name MATCHES "^(python|own_kernels)$")
    add_test(NAME page_${name}
      COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/run_page.py ${page} ${PROJECT_BINARY_DIR})
    set_tests_properties(page_${name} PROPERTIES LABELS docs TIMEOUT 900 SKIP_RETURN_CODE 77)
  endif()
endforeach()
