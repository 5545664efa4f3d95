// Where the bytes of an Input come from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace mvd::core {

class Input;

struct ByteSource {
  std::function<std::size_t(char* to, std::size_t most)> read;  // 0 only at the end
  std::function<void(std::uint64_t bytes)> seek = {};           // ahead; empty if it cannot
  std::optional<std::uint64_t> most_bytes = {};
};

// The descriptor that a path such as /dev/stdout stands for.
std::optional<int> named_descriptor(std::string_view path);

// Only a regular file can seek.
ByteSource file_source(const std::string& path);

// These go on reading from `input`, which must last as long.
bool is_gzipped(Input& input);
ByteSource inflated(Input& input);
ByteSource decoded_from_utf16(Input& input, bool is_big_endian);

}  // namespace mvd::core
