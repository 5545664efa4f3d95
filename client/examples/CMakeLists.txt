find_package(Boost 1.74 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

add_executable(mvd-word2vec
  word2vec/corpus.cpp
  word2vec/gradient.cpp
  word2vec/main.cpp
  word2vec/neighbours.cpp
  word2vec/row_cache.cpp
  word2vec/skip_gram.cpp
  word2vec/vector_file.cpp
  word2vec/words.cpp)
set_source_files_properties(word2vec/gradient.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(mvd-word2vec PRIVATE .)
target_link_libraries(mvd-word2vec PRIVATE
  mvd::mvd Boost::headers CLI11::CLI11 fmt::fmt hwy::hwy PkgConfig::utf8proc ZLIB::ZLIB)

add_executable(mvd-logreg logreg/main.cpp)
target_include_directories(mvd-logreg PRIVATE .)
target_link_libraries(mvd-logreg PRIVATE mvd::mvd CLI11::CLI11 fmt::fmt)

add_executable(mvd-kmeans kmeans/main.cpp kmeans/points.cpp)
target_include_directories(mvd-kmeans PRIVATE .)
target_link_libraries(mvd-kmeans PRIVATE mvd::mvd CLI11::CLI11 fmt::fmt ZLIB::ZLIB)
