# The Python package's native module. `pip install .` builds it, through pyproject.toml.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS binding.cpp communicator.cpp module.cpp operator.cpp overlap.cpp tensor.cpp)
set_target_properties(_native PROPERTIES UNITY_BUILD ON)
target_link_libraries(_native PRIVATE tunebook_runtime)
tunebook_stand_alone(_native)

install(TARGETS _native DESTINATION tunebook)
foreach(program tune tune-mpi)
  if(TARGET ${program})
    install(TARGETS ${program} DESTINATION tunebook/bin)
  endif()
endforeach()
