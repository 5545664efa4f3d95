find_package(CLI11 REQUIRED)

# What `mvd bench` runs. Its workers use libmvd as any program does.
add_executable(mvd-bench
  advice.cpp
  bare_loops.cpp
  charts.cpp
  load.cpp
  main.cpp
  page.cpp
  plan.cpp
  results.cpp
  stage.cpp
  worker.cpp)
set_source_files_properties(bare_loops.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
mvd_compile_together(mvd-bench advice|charts|load|page|plan|results|stage)
target_include_directories(mvd-bench PRIVATE . ..)
target_link_libraries(mvd-bench PRIVATE mvd::mvd mvd_core mvd_topology CLI11::CLI11)
