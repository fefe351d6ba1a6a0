tunebook_library(tunebook_runtime driver select launch vendor collective api)
target_include_directories(tunebook_runtime PUBLIC include)
target_link_libraries(tunebook_runtime PUBLIC tunebook_db ${CMAKE_DL_LIBS})
set_source_files_properties(api/c_api.cpp PROPERTIES COMPILE_DEFINITIONS TUNEBOOK_VERSION="${PROJECT_VERSION}")

# libtunebook.so: the C API, and nothing else.
add_library(tunebook SHARED $<TARGET_OBJECTS:tunebook_runtime>)
add_library(tunebook::tunebook ALIAS tunebook)
target_link_libraries(tunebook PRIVATE tunebook_db ${CMAKE_DL_LIBS})
target_link_options(tunebook PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(tunebook INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
set_target_properties(tunebook PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0 LINKER_LANGUAGE CXX)

# libtunebook.a: the same in one archive, which needs only SQLite.
add_library(tunebook_static STATIC
  $<TARGET_OBJECTS:tunebook_runtime> $<TARGET_OBJECTS:tunebook_db> $<TARGET_OBJECTS:tunebook_spaces>)
add_library(tunebook::static ALIAS tunebook_static)
target_link_libraries(tunebook_static INTERFACE sqlite3 Threads::Threads ${CMAKE_DL_LIBS} stdc++ m)
target_include_directories(tunebook_static INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
set_target_properties(tunebook_static PROPERTIES OUTPUT_NAME tunebook EXPORT_NAME static LINKER_LANGUAGE CXX)

if(PROJECT_IS_TOP_LEVEL)
  add_executable(gemm_example examples/gemm.cpp)
  target_link_libraries(gemm_example PRIVATE tunebook_runtime)
  tunebook_stand_alone(gemm_example)
endif()
