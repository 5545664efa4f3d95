find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

add_library(rabit SHARED c_api.cpp rank.cpp settings.cpp)
mvd_public_library(rabit rabit ${CMAKE_CURRENT_SOURCE_DIR}/include)
target_link_libraries(rabit PRIVATE mvd::mvd fmt::fmt Threads::Threads)
# A thread that ends calls into it.
target_link_options(rabit PRIVATE LINKER:-z,nodelete)
mvd_export_only(rabit "Rabit*")
