add_library(mvd_paddle SHARED arguments.cpp batches.cpp library.cpp matrix.cpp vector.cpp)
mvd_public_library(mvd_paddle paddle ${CMAKE_CURRENT_SOURCE_DIR}/include)
target_link_libraries(mvd_paddle PUBLIC mvd::mvd)
mvd_export_only(mvd_paddle "paddle_*; mvd_paddle_*")
