#include "ops/joined_bags.h"

#include <algorithm>

#include "base/error.h"
#include "base/golden_ratio.h"

namespace mvd::core {

bool Ownership::has(std::uint64_t word) const {
  return (word * kGoldenRatio >> 32) * owners >> 32 == owner;
}

template <class T>
T* JoinedBags::close_bag() {
  offsets_.push_back(static_cast<std::uint32_t>(ids_.size()));
  gradients_.resize(gradients_.size() + cols_ * sizeof(T));
  return reinterpret_cast<T*>(gradients_.end()) - cols_;
}

template <class T>
void JoinedBags::append_as(const Bags& bags, const T* gradients, Ownership rows) {
  const auto weigh = [&](T weight) { weights_.append(std::as_bytes(std::span(&weight, 1))); };
  if (bags.weights != nullptr && !std::exchange(has_weights_, true)) {
    for (std::size_t i = 0; i < ids_.size(); ++i) weigh(1);
  }
  for (std::size_t bag = 0; bag < bags.count(); ++bag) {
    const T* const gradient = gradients + bag * bags.stride_for(cols_);
    for (std::size_t entry = bags.offsets[bag]; entry < bags.offsets[bag + 1]; ++entry) {
      if (!rows.has(word_of(spec_, bags.ids[entry]))) continue;
      ids_.push_back(bags.ids[entry]);
      if (has_weights_) weigh(bags.weight<T>(entry));
      if (bags.pooling != MVD_POOL_MAX) continue;
      const auto position = static_cast<std::int64_t>(bags.position(entry));
      std::transform(gradient, gradient + cols_, bags.winners + bag * cols_, close_bag<T>(),
                     [&](T value, std::int64_t winner) { return winner == position ? value : 0; });
    }
    if (ids_.size() == offsets_.back()) continue;
    const T factor = bags.pooling == MVD_POOL_MEAN
                         ? 1 / static_cast<T>(bags.offsets[bag + 1] - bags.offsets[bag])
                         : 1;
    std::transform(gradient, gradient + cols_, close_bag<T>(),
                   [&](T value) { return factor * value; });
  }
}

void JoinedBags::append(const Bags& bags, const std::byte* gradients, Ownership rows) {
  if (ids_.size() + bags.ids.count > kMaxStepIds)
    fail(MVD_LIMIT, "a table's ids in one step are past the limit of {}", kMaxStepIds);
  visit_floating(spec_.type,
                 [&]<class T>(T) { append_as(bags, reinterpret_cast<const T*>(gradients), rows); });
}

Bags JoinedBags::bags() const {
  const mvd_rows ids = listed(spec_, ids_);
  return {.pooling = MVD_POOL_SUM,
          .given_ids = ids,
          .ids = ids_of(ids),
          .offsets = offsets_,
          .positions = nullptr,
          .weights = weights_.empty() ? nullptr : weights_.data(),
          .winners = nullptr};
}

}  // namespace mvd::core
