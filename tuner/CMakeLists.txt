find_package(Eigen3 REQUIRED NO_MODULE)
tunebook_static_library(tunebook_csv csv.h csv)
tunebook_static_library(tunebook_yaml yaml-cpp/yaml.h yaml-cpp)

file(GLOB_RECURSE embedded CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  ${PROJECT_SOURCE_DIR}/spaces/*.json ${PROJECT_SOURCE_DIR}/kernels/* report/*.html report/*.css report/*.js python/*.py)
list(TRANSFORM embedded PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE embedded_paths)
add_custom_command(OUTPUT embedded_files.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${embedded}"
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${embedded_paths} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  VERBATIM)

# What needs neither a device nor a database: reading users' files, and searching.
tunebook_library(tunebook_inputs import search)
target_sources(tunebook_inputs PRIVATE files.cpp embedded_files.cpp)
target_link_libraries(tunebook_inputs PUBLIC tunebook_spaces PRIVATE Eigen3::Eigen tunebook_csv tunebook_yaml)

tunebook_library(tunebook_tuner support compile trial vendor worker policy session results report ship cluster)
target_link_libraries(tunebook_tuner PUBLIC tunebook_inputs tunebook_runtime)

find_package(CLI11 REQUIRED)
file(GLOB commands CONFIGURE_DEPENDS cli/*.cpp)
list(FILTER commands EXCLUDE REGEX /main.cpp)
add_library(tunebook_commands STATIC ${commands})
target_link_libraries(tunebook_commands PUBLIC tunebook_tuner PRIVATE CLI11::CLI11)
add_executable(tune cli/main.cpp)
target_link_libraries(tune PRIVATE tunebook_commands)
tunebook_stand_alone(tune)
# These mostly wait for compilers, devices and SQLite, and their templates take long to optimize.
if(CMAKE_BUILD_TYPE STREQUAL Release)
  target_compile_options(tunebook_commands PRIVATE -O1)
  target_compile_options(tunebook_tuner PRIVATE -O1)
endif()

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND AND TUNEBOOK_MPI)
  add_executable(tune-mpi cluster/mpi/main.cpp cluster/mpi/relay.cpp)
  target_link_libraries(tune-mpi PRIVATE tunebook_tuner MPI::MPI_CXX)
  add_dependencies(tune tune-mpi)
endif()
