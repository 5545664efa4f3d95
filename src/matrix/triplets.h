#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "matrix/sparse.h"

namespace mvd::core {

template <class T>
struct Triplet {
  std::uint32_t row;
  std::uint32_t col;
  T value;
};

// Makes CSR of entries that come in any order. They are dealt into bands of rows as they come, and
// each band is then sorted within the cache.
template <class T>
class Triplets {
 public:
  Triplets(const SparseShape& shape, std::uint64_t expected);

  // They lie inside the shape.
  void add(std::span<const Triplet<T>> entries);
  SparseData finish(unsigned threads) &&;

 private:
  // A row counts from the start of its band, so that waiting takes little more than the matrix
  // will.
  struct [[gnu::packed]] Held {
    T value;
    std::uint32_t col;
    std::uint16_t row;
  };
  static constexpr std::size_t kChunk = 512;
  struct Band {
    std::uint64_t next = 0;  // in its store; at the start of a chunk, the band needs a new one
    std::vector<std::uint64_t> chunks;

    [[nodiscard]] std::uint64_t size() const { return chunks.size() * kChunk - -next % kChunk; }
  };

  void place_band(std::size_t band, std::uint64_t first_entry, SparseData& data) const;

  SparseShape shape_;
  unsigned shift_ = 0;  // a band has 2^shift_ rows
  std::vector<Band> bands_;
  // Neighbouring bands share a store, which so is large enough for huge pages. Each is freed when
  // its bands are in place, and the next ones reuse its pages.
  unsigned store_shift_ = 0;
  std::vector<Buffer<Held>> stores_;
};

}  // namespace mvd::core
