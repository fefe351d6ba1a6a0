# What `cmake --install` and the CPack archive hold. Every path in them is relative, so they can be moved.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tunebook)

install(TARGETS tunebook tunebook_static EXPORT tunebook INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY runtime/include/ TYPE INCLUDE)
install(FILES spaces/definition.schema.json DESTINATION ${CMAKE_INSTALL_DATADIR}/tunebook)
set(doc_folder ${CMAKE_INSTALL_DATADIR}/doc/tunebook)  # CMAKE_INSTALL_DOCDIR may be named after a parent project
install(FILES LICENSE NOTICE CHANGELOG.md DESTINATION ${doc_folder})
install(DIRECTORY licenses DESTINATION ${doc_folder})
foreach(program tune tune-mpi)
  if(TARGET ${program})
    install(TARGETS ${program})
  endif()
endforeach()

install(EXPORT tunebook NAMESPACE tunebook:: FILE tunebook-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(tunebook-config-version.cmake COMPATIBILITY AnyNewerVersion)
file(RELATIVE_PATH up_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(cmake/tunebook.pc.in tunebook.pc @ONLY)
install(FILES cmake/tunebook-config.cmake ${PROJECT_BINARY_DIR}/tunebook-config-version.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/tunebook.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
