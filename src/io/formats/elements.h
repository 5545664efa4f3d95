// The bodies of binary files: arrays of numbers, of any type that other programs write.
#pragma once

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "io/formats/format.h"

namespace mvd::core {

struct Scalar {
  enum Kind { kFloat, kBrainFloat, kSigned, kUnsigned, kUtf8, kUtf32 };

  // The type of table that holds every value, but for the largest of 64 unsigned bits.
  [[nodiscard]] mvd_type natural_type() const;
  // The same, but 16-bit floats stay so.
  [[nodiscard]] mvd_type own_type() const;

  Kind kind;
  std::size_t bytes;  // 1, 2, 4 or 8, and no float has 1; or any for text, which NULs fill up
  bool big_endian = false;
};

// An array that the input is about to give.
struct StoredArray {
  // Throws if it overflows, or the input cannot have that many.
  [[nodiscard]] std::uint64_t checked_bytes(const Input& input) const;

  std::string name;  // for errors
  Scalar scalar;
  std::vector<std::uint64_t> shape;
  bool column_major = false;
  std::optional<mvd_type> noted_type = {};  // of the table that it was saved from
};

// Whether part of a header is a list of sizes.
inline bool is_shape(const nlohmann::json& json) {
  return json.is_array() &&
         std::all_of(json.begin(), json.end(), std::mem_fn(&nlohmann::json::is_number_unsigned));
}

// The array's next elements, into packed memory.
void read_rows(Input& input, const StoredArray& array, const Dense& out);

// `read_keys_next` is for keys that follow the array in the file.
void read_table(Reading& reading, const StoredArray& array,
                const std::function<void()>& read_keys_next = {});
// The same for one tensor of all, whatever its shape.
void read_as_one_of_all(Reading& reading, StoredArray array, const std::string& tensor);
StoredArray read_npy_header(Input& input);
// Into reading.keys. They are integers or text.
void read_keys(Input& input, const StoredArray& array, Reading& reading);

// What an absent key reads as, in JSON, and the way back.
std::string init_note(const Spec& spec);
void read_init_note(const Input& input, const std::string& note, Reading& reading);

// The shape that a table has in a file, and its rows as `type`: its values' or its own.
std::vector<std::uint64_t> stored_shape(const Scan& table);
void write_rows(Output& output, const Scan& table, mvd_type type, const FileOptions& options);

}  // namespace mvd::core
