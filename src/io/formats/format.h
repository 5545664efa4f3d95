// What a file format is. To add one, write a file like its neighbours and name it in format.cpp.
#pragma once

#include <mvd/mvd.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "io/file.h"
#include "matrix/sparse.h"
#include "shm/placement.h"
#include "table/scan.h"

namespace mvd::core {

// As mvd_file_options; what is empty or zero was not given.
struct FileOptions {
  std::string format = {};
  std::optional<mvd_type> type = {};
  std::optional<std::int32_t> index_base = {};
  std::string tensor = {};
  std::string keys = {};
  std::uint64_t capacity = 0;
  std::string optimizer = {};
  Placement placement = {};
  unsigned threads = 1;
  Progress progress = {};
  Spec::Eviction eviction = {};
  std::uint32_t admit_after = 0;
  bool grows = false;

  // Keys are in a file of their own, or else in a tensor of the same file.
  [[nodiscard]] bool has_key_file() const;
  void report(std::uint64_t done, std::uint64_t all) const {
    if (progress && all > 0) progress(static_cast<double>(done) / static_cast<double>(all));
  }
};

struct TableShape {
  mvd_type type;
  std::uint64_t rows;
  std::uint64_t cols;
  bool is_vector;  // the file has it in one dimension
};

// One file being read. A reader either sets `sparse`, or fills what `place` gives it.
struct Reading {
  Input& input;
  const FileOptions& options;
  // Throws if the result cannot be a sparse matrix of that many bytes.
  std::function<void(std::uint64_t)> expect_sparse;
  // Row-major memory for a table. If it is keyed, `keys` is no longer null.
  std::function<Dense(const TableShape&)> place;

  std::optional<SparseData> sparse = {};
  std::optional<KeyList> keys = {};
  bool has_signed_keys = false;
  // As the file has them, for a keyed table. With a capacity of 0 it grows.
  std::optional<std::uint64_t> capacity = {};
  std::optional<std::tuple<mvd_init, double, double, std::uint64_t, Spec::Generator>> init = {};
};

struct Format {
  const char* name;
  std::vector<const char*> extensions;
  void (*read)(Reading&);
  // Null if the format holds no such thing.
  void (*write_sparse)(Output&, const Sparse&, const FileOptions&);
  void (*write_table)(Output&, const Scan&, const FileOptions&);
};

// By name or extension. Throws if there is none, or if an option means nothing to it.
const Format& format_for(const std::string& path, const FileOptions& options);
std::string format_names();

void read_bmat(Reading& reading);
void read_libsvm(Reading& reading);
void read_matrix_market(Reading& reading);
void read_npy(Reading& reading);
void read_safetensors(Reading& reading);

void write_bmat(Output& output, const Sparse& matrix, const FileOptions& options);
void write_bmat_text(Output& output, const Sparse& matrix, const FileOptions& options);
void write_libsvm(Output& output, const Sparse& matrix, const FileOptions& options);
void write_matrix_market(Output& output, const Sparse& matrix, const FileOptions& options);
void write_matrix_market(Output& output, const Scan& table, const FileOptions& options);
void write_npy(Output& output, const Scan& table, const FileOptions& options);
void write_safetensors(Output& output, const Scan& table, const FileOptions& options);

// A keyed table's keys, in a .npy file of their own.
void read_npy_keys(Input& input, Reading& reading);
void write_npy_keys(Output& output, const Scan& table);

}  // namespace mvd::core
