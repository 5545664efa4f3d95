# A user's project. It finds mvd installed, or with MVD_GIT_URL fetches and builds it.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C)

if(MVD_GIT_URL)
  enable_language(CXX)
  include(FetchContent)
  FetchContent_Declare(mvd GIT_REPOSITORY ${MVD_GIT_URL} GIT_TAG ${MVD_GIT_TAG})
  FetchContent_MakeAvailable(mvd)
else()
  find_package(mvd 0.1 REQUIRED)
endif()

add_executable(c_worker c_worker.c)
target_link_libraries(c_worker PRIVATE mvd::mvd)

if(NOT ONLY_C)
  enable_language(CXX)
  add_executable(worker worker.cpp)
  target_link_libraries(worker PRIVATE mvd::mvd)
endif()
