tunebook_static_library(tunebook_sqlite sqlite3.h sqlite3)

tunebook_library(tunebook_db .)
target_link_libraries(tunebook_db PUBLIC tunebook_spaces PRIVATE tunebook_sqlite ${CMAKE_DL_LIBS} m)
set_source_files_properties(schema.cpp PROPERTIES COMPILE_DEFINITIONS TUNEBOOK_VERSION="${PROJECT_VERSION}")
