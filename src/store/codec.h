// Between the f32 that callers and optimizers compute in, and what a narrow table stores.
//
// A row of i8 is a byte for each column and then a float, the scale, which they are multiplied by.
#pragma once

#include <mvd/mvd.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "store/element.h"

namespace mvd::core {

// What an update does with a value that lies between two that can be stored.
enum class Rounding : bool {
  kNearest,
  kStochastic,  // the nearer is the likelier, so that small changes add up; not for i8
};

// Decides a stochastic rounding: it is added below the bits that are kept.
struct Noise {
  // 2^16 over the plastic number, which spreads a row's columns evenly.
  static constexpr std::uint16_t kColumnStep = 49471;

  [[nodiscard]] constexpr Noise after(std::uint64_t columns) const {
    return {static_cast<std::uint16_t>(bits + columns * kColumnStep)};
  }

  std::uint16_t bits;
};

class Codec {
 public:
  // For rows of `cols` that are stored as one of kTableTypes.
  Codec(mvd_type stored, std::uint64_t cols)
      : stored_(stored),
        shift_(stored == MVD_BF16 || stored == MVD_F16 ? 1 : 0),
        converts_(stored != mvd_value_type(stored)),
        cols_(cols) {}

  [[nodiscard]] mvd_type stored() const { return stored_; }
  [[nodiscard]] bool converts() const { return converts_; }
  [[nodiscard]] bool has_halves() const { return shift_ != 0; }
  // Then a row is only ever written whole.
  [[nodiscard]] bool has_scales() const { return stored_ == MVD_I8; }

  // An offset or a size, in bytes of computed values, as one in bytes of stored values.
  [[nodiscard]] std::uint64_t stored_bytes(std::uint64_t bytes) const {
    if (has_scales()) [[unlikely]]
      return bytes / (cols_ * sizeof(float)) * (cols_ + sizeof(float));
    return bytes >> shift_;
  }

  // Here `offset` and `bytes` count computed values, from the start of the row at `rows`.
  void decode(const std::byte* rows, std::uint64_t offset, std::size_t bytes, std::byte* out) const;
  // To the nearest. What was decoded comes to the same bits again.
  void encode(const std::byte* values, std::size_t bytes, std::byte* out) const;
  void encode(const std::byte* values, std::size_t bytes, std::byte* out, Noise noise) const;
  // Makes them what they would read as once stored.
  void round(std::byte* values, std::size_t bytes) const;

  // The position of the first value that would turn infinite, or spoil its row's scale.
  [[nodiscard]] std::optional<std::size_t> find_misfit(const float* values,
                                                       std::size_t count) const;

 private:
  mvd_type stored_;
  unsigned shift_;
  bool converts_;
  std::uint64_t cols_;
};

}  // namespace mvd::core
