add_library(mvd SHARED
  c_api/batches.cpp
  c_api/features.cpp
  c_api/files.cpp
  c_api/functions.cpp
  c_api/groups.cpp
  c_api/keys.cpp
  c_api/products.cpp
  c_api/search.cpp
  c_api/sessions.cpp
  c_api/short_way.cpp
  c_api/sparse.cpp
  c_api/tables.cpp
  group.cpp
  meeting.cpp
  mpi/bridged.cpp
  mpi/job.cpp
  mpi/loader.cpp
  products.cpp
  async_call.cpp
  call_keys.cpp
  call_queue.cpp
  search.cpp
  session.cpp
  snapshots.cpp
  sparse.cpp
  table.cpp)
mvd_compile_together(mvd "c_api/(bat|fil|key|ses|spa)|meeting|mpi|search|async_call|call_|session|snapshots|sparse")
mvd_public_library(mvd mvd ${PROJECT_SOURCE_DIR}/include)
target_include_directories(mvd PRIVATE .)
target_compile_features(mvd INTERFACE cxx_std_20)
target_link_libraries(mvd PRIVATE mvd_core)
# Its helper threads run until the process ends, so dlclose must leave their code in place.
target_link_options(mvd PRIVATE LINKER:-z,nodelete)
mvd_export_only(mvd "mvd_*")
add_dependencies(mvd mvd_program)  # connect() may have to start it

# libmvd loads one from its own folder, and only for a job that spans machines.
function(mvd_bridge name mpi)
  add_library(${name} MODULE mpi/bridge.cpp)
  target_include_directories(${name} PRIVATE .)
  target_compile_definitions(${name} PRIVATE MPICH_SKIP_MPICXX)
  target_link_libraries(${name} PRIVATE ${mpi})
  mvd_export_only(${name} "mvd_*")
  add_dependencies(mvd ${name})
  set_property(GLOBAL APPEND PROPERTY MVD_BRIDGES ${name})
endfunction()
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_FOUND)
  mvd_bridge(mvd_mpi MPI::MPI_CXX)
endif()
find_package(PkgConfig REQUIRED)
pkg_check_modules(mpich QUIET IMPORTED_TARGET mpich)
if(mpich_FOUND)
  mvd_bridge(mvd_mpich PkgConfig::mpich)
endif()

add_subdirectory(compat/multiverso)
add_subdirectory(compat/paddle)
add_subdirectory(compat/rabit)
if(MVD_HAS_JAVA)
  add_subdirectory(java)
endif()
if(MVD_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
