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
#include "io/package.h"
#include "matrix/sparse.h"
#include "shm/placement.h"
#include "table/fill.h"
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
  std::string member = {};
  std::uint64_t cols = 0;
  std::optional<mvd_key_type> key_type = {};
  std::optional<bool> header = {};
  bool all_tensors = false;
  std::function<void(const std::string&)> summary = {};

  // Such a table is to get more keys than its file has.
  [[nodiscard]] bool is_open_ended() const {
    return grows || eviction != Spec::Eviction() || admit_after > 0;
  }
  [[nodiscard]] bool shapes_a_table() const {
    return capacity > 0 || is_open_ended() || !optimizer.empty() || placement != Placement();
  }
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
  bool is_vector = false;  // the file has it in one dimension
  std::optional<mvd_key_type> key_type = {};
  std::string tensor = {};  // if each of the file's makes a table
};

// One file being read. A reader either sets `sparse`, or fills the tables that it drafts.
struct Reading {
  [[nodiscard]] Input& input() const { return package->input(); }

  Package* package;
  const FileOptions& options;
  std::string format;
  // These throw if the result cannot take so many bytes, or cannot be a sparse matrix of so many.
  std::function<void(std::uint64_t)> check_room;
  std::function<void(std::uint64_t)> expect_sparse;
  std::function<const Table&(const TableShape&)> draft;

  std::optional<SparseData> sparse = {};
  std::optional<KeyList> keys = {};  // for fill_table()
  bool has_signed_keys = false;
  // As the file has them, for a keyed table. With a capacity of 0 it grows.
  std::optional<std::uint64_t> capacity = {};
  std::optional<std::tuple<mvd_init, double, double, std::uint64_t, Spec::Generator>> init = {};
  // What the user did not say, and is to be told.
  std::vector<std::string> choices = {};
};

// Drafts a table, with `reading.keys` if there are any, and has `give` fill its rows.
void fill_table(Reading& reading, TableShape shape, Blocks blocks,
                const std::function<void(const Dense&)>& give);

struct Format {
  // The options that mean something to it.
  enum Takes : std::uint8_t {
    kKeyFile = 1,
    kTensors = 2,
    kKeyType = 4,
    kColumns = 8,
    kIndices = 16
  };

  const char* name;
  std::vector<const char*> extensions;
  unsigned takes;
  void (*read)(Reading&);
  // Null if no such thing is written in it.
  void (*write_sparse)(Output&, const Sparse&, const FileOptions&);
  void (*write_table)(Output&, const Scan&, const FileOptions&);
};

// By name or extension, and for reading else by the contents. They throw if there is none, or if an
// option means nothing to it.
const Format& format_to_write(const std::string& path, const FileOptions& options);
const Format& format_to_read(const Package& package, const FileOptions& options);
std::string format_names();

// The name of the format that the first bytes are in. Throws if there is none.
const char* guess_format(Input& input);
bool looks_like_word_vectors(Input& input);
bool is_safetensors_index(Input& input);

void read_bmat(Reading& reading);
void read_csv(Reading& reading);
void read_libsvm(Reading& reading);
void read_matrix_market(Reading& reading);
void read_npy(Reading& reading);
void read_npz(Reading& reading);
void read_safetensors(Reading& reading);
void read_word_vectors(Reading& reading);

void write_bmat(Output& output, const Sparse& matrix, const FileOptions& options);
void write_bmat_text(Output& output, const Sparse& matrix, const FileOptions& options);
void write_libsvm(Output& output, const Sparse& matrix, const FileOptions& options);
void write_matrix_market(Output& output, const Sparse& matrix, const FileOptions& options);
void write_matrix_market(Output& output, const Scan& table, const FileOptions& options);
void write_npy(Output& output, const Scan& table, const FileOptions& options);
void write_safetensors(Output& output, const Scan& table, const FileOptions& options);
void write_csv(Output& output, const Scan& table, const FileOptions& options);
void write_tsv(Output& output, const Scan& table, const FileOptions& options);
void write_glove(Output& output, const Scan& table, const FileOptions& options);
void write_word2vec(Output& output, const Scan& table, const FileOptions& options);
void write_word2vec_binary(Output& output, const Scan& table, const FileOptions& options);

// A keyed table's keys, in a .npy file of their own.
void read_npy_keys(Input& input, Reading& reading);
void write_npy_keys(Output& output, const Scan& table);

}  // namespace mvd::core
