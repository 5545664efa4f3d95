find_package(Boost 1.74 REQUIRED)
find_package(FastFloat REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
# The archive, since the shared library hides the call that chooses a set of kernels; and the serial
# one, since the threads are ours.
find_path(BLIS_INCLUDE_DIR blis.h PATH_SUFFIXES blis-serial blis REQUIRED)
find_library(BLIS_LIBRARY libblis.a PATH_SUFFIXES blis-serial REQUIRED)

add_library(mvd_core STATIC
  base/buffer.cpp
  base/columns.cpp
  base/error.cpp
  base/openmp_threads.cpp
  base/per_process.cpp
  base/processes.cpp
  base/resources.cpp
  base/running_clock.cpp
  base/scratch.cpp
  base/text.cpp
  base/threads.cpp
  base/wait.cpp
  io/checkpoint/earlier.cpp
  io/checkpoint/folder_lock.cpp
  io/checkpoint/frames.cpp
  io/checkpoint/images.cpp
  io/checkpoint/manifest.cpp
  io/checkpoint/restore.cpp
  io/checkpoint/save.cpp
  io/checkpoint/tables.cpp
  cluster/cluster.cpp
  cluster/join.cpp
  cluster/lent_image.cpp
  cluster/lifecycle.cpp
  cluster/perform.cpp
  cluster/split.cpp
  cluster/publish.cpp
  cluster/sharded_bags.cpp
  cluster/sharded_functions.cpp
  cluster/sharded_table.cpp
  matrix/blis.cpp
  matrix/blis_runtime.cpp
  matrix/dense.cpp
  table/products.cpp
  io/formats/bmat.cpp
  io/formats/elements.cpp
  io/file.cpp
  io/formats/format.cpp
  io/formats/libsvm.cpp
  io/formats/lines.cpp
  io/formats/matrix_market.cpp
  io/formats/npy.cpp
  io/formats/safetensors.cpp
  io/formats/transfer.cpp
  ops/functions/reduce.cpp
  ops/functions/rewrite.cpp
  ops/functions/selection.cpp
  ops/functions/update.cpp
  group/arguments.cpp
  group/collectives.cpp
  group/launch.cpp
  group/member.cpp
  group/participant.cpp
  group/roster.cpp
  group/snapshot_image.cpp
  shm/control.cpp
  shm/mapping.cpp
  shm/counters.cpp
  shm/segment.cpp
  shm/stripes.cpp
  transport/frames.cpp
  protocol/request.cpp
  transport/exchange.cpp
  transport/host_port.cpp
  transport/remote_link.cpp
  transport/stream.cpp
  transport/token.cpp
  shm/pages.cpp
  shm/placement.cpp
  matrix/batch.cpp
  matrix/block_products.cpp
  matrix/build.cpp
  matrix/convert.cpp
  matrix/editable.cpp
  matrix/entries.cpp
  matrix/product.cpp
  matrix/scatter.cpp
  matrix/sparse.cpp
  matrix/table_product.cpp
  matrix/triplets.cpp
  ops/bags.cpp
  ops/chains.cpp
  store/initial_values.cpp
  store/key_index.cpp
  ops/keyed.cpp
  store/layout.cpp
  store/lists.cpp
  store/optimizer.cpp
  store/record_format.cpp
  ops/repeats.cpp
  table/scan.cpp
  store/schema.cpp
  ops/shard.cpp
  store/sharding.cpp
  store/spec.cpp
  ops/state.cpp
  ops/step.cpp
  transport/address.cpp
  transport/autostart.cpp
  transport/channel.cpp
  transport/discovery.cpp
  transport/local_link.cpp
  transport/ask.cpp
  protocol/spec_json.cpp)
# Highway includes these files again for each target.
set(loops ops/functions/kernels.cpp group/combine.cpp ops/row_loops.cpp store/key_map.cpp
  ops/keyed_loops.cpp ops/merged_add.cpp ops/pool_loops.cpp ops/step_loops.cpp
  matrix/product_loops.cpp)
target_sources(mvd_core PRIVATE ${loops})
set_source_files_properties(${loops} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# blis.h defines thousands of macros.
set_source_files_properties(matrix/blis.cpp matrix/blis_runtime.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# GCC would build a record's description with vector loads of what it has just stored, which stall.
set_property(SOURCE ops/step_loops.cpp PROPERTY COMPILE_OPTIONS -fno-tree-slp-vectorize)
mvd_compile_together(mvd_core io/checkpoint cluster transport|protocol)
# Lets square roots and choices be vectorised; no result changes.
target_compile_options(mvd_core PRIVATE -fno-math-errno -fno-trapping-math)
target_include_directories(mvd_core PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(mvd_core SYSTEM PUBLIC ${XXHASH_INCLUDE_DIR} PRIVATE ${BLIS_INCLUDE_DIR})
target_compile_definitions(mvd_core PUBLIC
  MVD_VERSION="${PROJECT_VERSION}"
  # Rows are held in arrays of vectors, which SVE cannot have; SSE would add size and little speed.
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)"
  HWY_COMPILE_ALL_ATTAINABLE)
target_link_libraries(mvd_core PUBLIC
  Boost::headers fmt::fmt hwy::hwy nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX Threads::Threads
  PRIVATE ${BLIS_LIBRARY} FastFloat::fast_float OpenSSL::Crypto ZLIB::ZLIB)

# Apart from the rest, so that workers do not load hwloc.
find_package(PkgConfig REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.5)
add_library(mvd_topology STATIC shm/topology.cpp)
target_link_libraries(mvd_topology PUBLIC mvd_core PRIVATE PkgConfig::hwloc)
