find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

add_library(multiverso SHARED
  c_api.cpp
  dense.cpp
  flags.cpp
  gates.cpp
  log.cpp
  multiverso.cpp
  sums.cpp
  updaters.cpp
  world.cpp)
add_library(mvd::multiverso ALIAS multiverso)
target_include_directories(multiverso PUBLIC include)
target_link_libraries(multiverso PRIVATE mvd::mvd fmt::fmt Threads::Threads)
mvd_export_only(multiverso "MV_*; _ZN10multiverso*")
