find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)

add_library(mvd_service STATIC
  gateway/gateway.cpp
  gateway/guest.cpp
  gateway/guests.cpp
  gateway/ledger.cpp
  gateway/seat.cpp
  service/catalog.cpp
  service/clients.cpp
  service/endpoint.cpp
  service/groups.cpp
  service/object.cpp
  service/presence.cpp
  service/server.cpp
  service/service.cpp
  service/state_folder.cpp
  service/store.cpp)
target_include_directories(mvd_service PUBLIC .)
target_link_libraries(mvd_service PUBLIC mvd_core spdlog::spdlog)

add_executable(mvd_program
  main.cpp
  commands/checkpoints.cpp
  commands/files.cpp
  commands/ls.cpp
  commands/query.cpp
  commands/rm.cpp
  commands/run.cpp
  commands/serve.cpp
  commands/stat.cpp
  commands/stop.cpp
  launcher/ranks.cpp)
set_target_properties(mvd_program PROPERTIES OUTPUT_NAME mvd)
target_link_libraries(mvd_program PRIVATE mvd_service CLI11::CLI11)
