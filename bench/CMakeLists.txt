find_package(benchmark REQUIRED)

add_executable(mvd_benchmarks table/get_add_bench.cpp table/keyed_bench.cpp)
target_include_directories(mvd_benchmarks PRIVATE .)
target_link_libraries(mvd_benchmarks PRIVATE mvd::mvd benchmark::benchmark_main)
# The loops that mvd is measured against get this very CPU, as a user's own would.
target_compile_options(mvd_benchmarks PRIVATE -march=native)
