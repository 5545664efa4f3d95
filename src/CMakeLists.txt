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
  checkpoint/earlier.cpp
  checkpoint/folder_lock.cpp
  checkpoint/frames.cpp
  checkpoint/images.cpp
  checkpoint/manifest.cpp
  checkpoint/restore.cpp
  checkpoint/save.cpp
  checkpoint/tables.cpp
  cluster/cluster.cpp
  cluster/join.cpp
  cluster/lent_image.cpp
  cluster/lifecycle.cpp
  cluster/perform.cpp
  cluster/portions.cpp
  cluster/publish.cpp
  cluster/sharded_bags.cpp
  cluster/sharded_functions.cpp
  cluster/sharded_table.cpp
  dense/blis.cpp
  dense/blis_runtime.cpp
  dense/dense.cpp
  dense/table_products.cpp
  formats/bmat.cpp
  formats/elements.cpp
  formats/file.cpp
  formats/format.cpp
  formats/libsvm.cpp
  formats/lines.cpp
  formats/matrix_market.cpp
  formats/npy.cpp
  formats/safetensors.cpp
  formats/transfer.cpp
  functions/reduce.cpp
  functions/rewrite.cpp
  functions/selection.cpp
  functions/update.cpp
  group/arguments.cpp
  group/collectives.cpp
  group/launch.cpp
  group/member.cpp
  group/participant.cpp
  group/roster.cpp
  group/snapshot_image.cpp
  memory/control.cpp
  memory/mapping.cpp
  memory/meter.cpp
  memory/segment.cpp
  memory/stripes.cpp
  net/codec.cpp
  net/errand.cpp
  net/exchange.cpp
  net/host_port.cpp
  net/remote_link.cpp
  net/stream.cpp
  net/token.cpp
  numa/pages.cpp
  numa/placement.cpp
  sparse/batch.cpp
  sparse/block_products.cpp
  sparse/build.cpp
  sparse/convert.cpp
  sparse/editable.cpp
  sparse/entries.cpp
  sparse/product.cpp
  sparse/scatter.cpp
  sparse/sparse.cpp
  sparse/table_product.cpp
  sparse/triplets.cpp
  table/bags.cpp
  table/chains.cpp
  table/initial_values.cpp
  table/key_index.cpp
  table/keyed.cpp
  table/layout.cpp
  table/lists.cpp
  table/optimizers/optimizer.cpp
  table/records.cpp
  table/repeats.cpp
  table/scan.cpp
  table/schema.cpp
  table/shard.cpp
  table/sharding.cpp
  table/spec.cpp
  table/state.cpp
  table/step.cpp
  wire/address.cpp
  wire/autostart.cpp
  wire/channel.cpp
  wire/discovery.cpp
  wire/local_link.cpp
  wire/request.cpp
  wire/spec_json.cpp)
# Highway includes these files again for each target.
set(loops functions/operations.cpp group/combine.cpp table/row_loops.cpp table/key_map.cpp
  table/keyed_loops.cpp table/merged_add.cpp table/pool_loops.cpp table/step_loops.cpp
  sparse/product_loops.cpp)
target_sources(mvd_core PRIVATE ${loops})
set_source_files_properties(${loops} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# blis.h defines thousands of macros.
set_source_files_properties(dense/blis.cpp dense/blis_runtime.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# GCC would build a record's description with vector loads of what it has just stored, which stall.
set_property(SOURCE table/step_loops.cpp PROPERTY COMPILE_OPTIONS -fno-tree-slp-vectorize)
mvd_compile_together(mvd_core checkpoint cluster net|wire)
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
add_library(mvd_topology STATIC numa/topology.cpp)
target_link_libraries(mvd_topology PUBLIC mvd_core PRIVATE PkgConfig::hwloc)
