find_package(Boost 1.74 REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

add_library(mvd_core STATIC
  base/error.cpp
  base/resources.cpp
  base/text.cpp
  base/threads.cpp
  base/wait.cpp
  group/launch.cpp
  group/member.cpp
  group/roster.cpp
  memory/control.cpp
  memory/mapping.cpp
  memory/segment.cpp
  memory/stripes.cpp
  table/initial_values.cpp
  table/layout.cpp
  table/row_loops.cpp
  table/shard.cpp
  table/spec.cpp
  wire/address.cpp
  wire/autostart.cpp
  wire/channel.cpp
  wire/request.cpp)
# Highway includes this file again for each target.
set_source_files_properties(table/row_loops.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(mvd_core PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(mvd_core SYSTEM PUBLIC ${XXHASH_INCLUDE_DIR})
target_compile_definitions(mvd_core PUBLIC
  MVD_VERSION="${PROJECT_VERSION}"
  # Rows are held in arrays of vectors, which SVE cannot have; SSE would add size and little speed.
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)"
  HWY_COMPILE_ALL_ATTAINABLE)
target_link_libraries(mvd_core PUBLIC
  Boost::headers fmt::fmt hwy::hwy nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX Threads::Threads)
