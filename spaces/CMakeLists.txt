find_path(xxhash_INCLUDE_DIR xxhash.h REQUIRED)

tunebook_library(tunebook_spaces support expression definition problem)
target_include_directories(tunebook_spaces PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(tunebook_spaces SYSTEM PRIVATE ${xxhash_INCLUDE_DIR})
target_link_libraries(tunebook_spaces PUBLIC nlohmann_json::nlohmann_json Threads::Threads)
if(fmt_VERSION MATCHES "^9\\.")  # see support/format_library.cpp
  target_include_directories(tunebook_spaces SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  target_link_libraries(tunebook_spaces PUBLIC fmt::fmt-header-only)
endif()
