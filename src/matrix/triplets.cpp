#include "matrix/triplets.h"

#include <algorithm>

#include "base/threads.h"
#include "matrix/build.h"
#include "simd/prefetch.h"

namespace mvd::core {

template <class T>
Triplets<T>::Triplets(const SparseShape& shape, std::uint64_t expected) : shape_(shape) {
  constexpr std::uint64_t kBandEntries = 32 << 10;
  constexpr std::uint64_t kMostBands = 1024;  // more are dealt to with a miss each
  const std::uint64_t wanted = std::clamp<std::uint64_t>(expected / kBandEntries, 1, kMostBands);
  while (shape.rows >> shift_ >= wanted && shift_ < 16) ++shift_;
  bands_.resize((shape.rows >> shift_) + 1);
  const std::uint64_t stores =
      std::clamp<std::uint64_t>(expected * sizeof(Held) / (16 << 20), 1, 16);
  while ((bands_.size() - 1) >> store_shift_ >= stores) ++store_shift_;
  stores_.resize(((bands_.size() - 1) >> store_shift_) + 1);
  const std::uint64_t share = expected / bands_.size() * 9 / 8;
  for (Buffer<Held>& store : stores_)
    store.reserve(share * std::min(bands_.size(), std::size_t{1} << store_shift_));
}

template <class T>
void Triplets<T>::add(std::span<const Triplet<T>> entries) {
  const unsigned shift = shift_;
  for (const Triplet<T>& entry : entries) {
    Band& band = bands_[entry.row >> shift];
    Buffer<Held>& store = stores_[entry.row >> shift >> store_shift_];
    if (band.next % kChunk == 0) [[unlikely]] {
      band.next = band.chunks.emplace_back(store.size());
      store.resize(band.next + kChunk);
    }
    Held* const place = &store[band.next++];
    *place = {entry.value, entry.col, static_cast<std::uint16_t>(entry.row & ((1U << shift) - 1))};
    prefetch<Intent::kLater>(reinterpret_cast<const std::byte*>(place) + 2 * kCacheLine);
  }
}

template <class T>
void Triplets<T>::place_band(std::size_t band, std::uint64_t first_entry, SparseData& data) const {
  const auto for_each = [&](const auto& take) {
    std::uint64_t left = bands_[band].size();
    for (const std::uint64_t chunk : bands_[band].chunks) {
      for (const Held& entry :
           std::span(&stores_[band >> store_shift_][chunk], std::min(left, kChunk)))
        take(entry);
      left -= kChunk;
    }
  };
  // A row's place holds its count, then its start, and after the last loop its end.
  const std::uint64_t top = band << shift_;
  const std::span ends(data.offsets.data() + 1 + top,
                       std::min(shape_.rows - top, std::uint64_t{1} << shift_));
  std::ranges::fill(ends, 0);
  for_each([ends](const Held& entry) { ++ends[entry.row]; });
  for (std::uint64_t& row : ends) first_entry += std::exchange(row, first_entry);
  // Written in order first, since scattered stores would wait for each line.
  const std::uint64_t count = bands_[band].size();
  std::fill_n(data.indices.data() + first_entry - count, count, 0);
  std::fill_n(data.values_as<T>() + first_entry - count, count, 0);
  for_each([ends, indices = data.indices.data(), values = data.values_as<T>()](const Held& entry) {
    const std::uint64_t at = ends[entry.row]++;
    indices[at] = entry.col;
    values[at] = entry.value;
  });
}

template <class T>
SparseData Triplets<T>::finish(unsigned threads) && {
  std::vector<std::uint64_t> firsts = {0};
  for (const Band& band : bands_) firsts.push_back(firsts.back() + band.size());
  SparseData data{shape_};
  data.offsets.resize(shape_.rows + 1);
  data.offsets[0] = 0;
  data.resize_entries(firsts.back());
  for (std::size_t store = 0; store < stores_.size(); ++store) {
    const std::size_t first = store << store_shift_;
    const std::size_t count = std::min(bands_.size() - first, std::size_t{1} << store_shift_);
    // In long runs, since threads in one huge page would wait for each other to clear it.
    run_parts(threads, threads, [&](std::size_t part) {
      for (std::size_t band = first + count * part / threads;
           band < first + count * (part + 1) / threads; ++band)
        place_band(band, firsts[band], data);
    });
    stores_[store] = {};
  }
  normalise(data, threads);
  return data;
}

template class Triplets<float>;
template class Triplets<double>;

}  // namespace mvd::core
