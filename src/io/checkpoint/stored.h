#pragma once

#include <cstdint>
#include <exception>
#include <filesystem>
#include <map>
#include <set>

#include "io/checkpoint/manifest.h"

namespace mvd::core {

// The checkpoint that a folder has. Its pieces are open, so a later save cannot take them away.
class StoredCheckpoint {
 public:
  // Throws if there is none, or its manifest cannot be read. A piece that cannot be opened is an
  // error only for those who ask for it.
  explicit StoredCheckpoint(const std::filesystem::path& folder);

  [[nodiscard]] Manifest& manifest() { return manifest_; }
  [[nodiscard]] const Manifest& manifest() const { return manifest_; }
  [[nodiscard]] const Piece& head() const { return pieces_.at(head_); }
  // Throws unless the piece is there and long enough.
  [[nodiscard]] const Piece& piece_of(const Layer& layer) const;
  // The same, and nobody has written to it since it was saved.
  [[nodiscard]] bool is_sound(const Layer& layer) const;
  [[nodiscard]] std::uint64_t bytes() const;

  [[nodiscard]] FrameReader read(const Layer& layer, FrameReader::Options options = {}) const {
    return {piece_of(layer), layer, std::move(options)};
  }

 private:
  void open(const std::filesystem::path& folder);

  Manifest manifest_;
  std::uint64_t head_ = 0;
  std::map<std::uint64_t, Piece> pieces_;
  std::map<std::uint64_t, std::exception_ptr> faults_;
};

// For FrameReader::Options, which may copy it.
std::function<void(std::uint64_t)> counting_towards(std::uint64_t bytes, Progress progress);

void remove_pieces(const std::filesystem::path& folder, const std::set<std::uint64_t>& spared = {});

}  // namespace mvd::core
