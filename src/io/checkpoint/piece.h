// One file of a checkpoint, open for reading.
#pragma once

#include <array>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <memory>
#include <string>

#include "base/descriptor.h"
#include "io/input.h"

namespace mvd::core {

inline constexpr std::uint32_t kCheckpointVersion = 2;

struct PieceHeader {
  std::array<char, 8> magic = {'m', 'v', 'd', 'c', 'k', 'p', 't', '\n'};
  std::uint64_t version = kCheckpointVersion;
  std::uint64_t id = 0;  // random; version 1 has none
};

class Piece {
 public:
  // Throws unless it begins as a checkpoint of a version that we know.
  explicit Piece(const std::filesystem::path& path);

  // What it is called once a later save has taken the name checkpoint.mvd.
  static std::string name_for(std::uint64_t id);
  static bool is_name(const std::string& name);
  // The time that a saver gives its file: now, but with microseconds that follow from the id. Any
  // later write shows by that, and no save then builds on the file unread.
  static timespec seal_for(std::uint64_t id);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::uint64_t version() const { return header_.version; }
  [[nodiscard]] std::uint64_t id() const { return header_.id; }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] std::uint64_t first_frame() const;
  [[nodiscard]] bool is_sealed() const { return is_sealed_; }

  // Its bytes from `begin` to `end`, at their own positions.
  [[nodiscard]] Input read(std::uint64_t begin, std::uint64_t end) const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<const Descriptor> file_;
  std::uint64_t bytes_ = 0;
  PieceHeader header_;
  bool is_sealed_ = false;
};

}  // namespace mvd::core
