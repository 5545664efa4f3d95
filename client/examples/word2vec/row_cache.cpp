#include "word2vec/row_cache.h"

#include <algorithm>
#include <utility>

namespace word2vec {

RowCache::RowCache(mvd::Table table)
    : table_(std::move(table)), width_(table_.cols()), places_(table_.rows(), kAbsent) {}

void RowCache::want(std::span<const std::int32_t> ids) {
  for (const std::int32_t id : ids) {
    if (places_[id] != kAbsent) continue;
    places_[id] = ids_.size() * width_;
    ids_.push_back(id);
  }
}

mvd::Request RowCache::fetch() {
  rows_.resize(ids_.size() * width_);
  changes_.assign(rows_.size(), 0);
  return table_.get_async(ids_, rows_);
}

void RowCache::get(std::span<const std::int32_t> ids, std::span<float> rows) const {
  for (std::size_t i = 0; i < ids.size(); ++i)
    std::copy_n(&rows_[places_[ids[i]]], width_, &rows[i * width_]);
}

void RowCache::add(std::span<const std::int32_t> ids, std::span<const float> changes) {
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const std::span change = changes.subspan(i * width_, width_);
    for (float* const sum : {&rows_[places_[ids[i]]], &changes_[places_[ids[i]]]})
      std::transform(change.begin(), change.end(), sum, sum, std::plus());
  }
}

mvd::Request RowCache::flush() {
  for (const std::int32_t id : ids_) places_[id] = kAbsent;
  return table_.add_async(std::exchange(ids_, {}), changes_);
}

}  // namespace word2vec
