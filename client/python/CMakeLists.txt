# The package is laid out in the build folder as it is in the wheel, so that tests import it there.
set(package ${PROJECT_BINARY_DIR}/python/mvd)

nanobind_add_module(mvd_python NOMINSIZE NB_SUPPRESS_WARNINGS
  native/arrays.cpp
  native/call.cpp
  native/features.cpp
  native/files.cpp
  native/functions.cpp
  native/groups.cpp
  native/module.cpp
  native/sessions.cpp
  native/sparse.cpp
  native/tables.cpp
  native/tensors.cpp)
target_link_libraries(mvd_python PRIVATE mvd::mvd)
# First, since Debian links its own NumPy's headers into Python's folder.
target_include_directories(mvd_python SYSTEM BEFORE PRIVATE ${Python_NumPy_INCLUDE_DIRS})
set_target_properties(mvd_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Each of its files would be one more for clang-tidy, which is not ours to mend.
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
target_compile_options(nanobind-static PRIVATE -w)

if(SKBUILD)
  # A wheel cannot hold links, so the library's file has its soname.
  set_target_properties(mvd PROPERTIES VERSION 0)
  mvd_library_path($ORIGIN/lib mvd_python)
  mvd_library_path($ORIGIN/../lib mvd mvd_program mvd-bench)
  install(TARGETS mvd_python LIBRARY DESTINATION mvd)
  install(TARGETS mvd mvd_program mvd-bench
    LIBRARY DESTINATION mvd/lib NAMELINK_SKIP RUNTIME DESTINATION mvd/bin)
  get_property(bridges GLOBAL PROPERTY MVD_BRIDGES)
  foreach(bridge IN LISTS bridges)
    mvd_library_path($ORIGIN ${bridge})
    install(TARGETS ${bridge} LIBRARY DESTINATION mvd/lib)
  endforeach()
  install(FILES _mvd_program.py DESTINATION .)
else()
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/mvd mvd/*.py*)
  file(MAKE_DIRECTORY ${package})
  foreach(source IN LISTS sources ITEMS py.typed torch)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/mvd/${source} ${package}/${source} SYMBOLIC)
  endforeach()
endif()
