#include "store/tracker.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "simd/look_ahead.h"

namespace mvd::core {
namespace {

constexpr std::size_t kBlocksAhead = 16;

}  // namespace

Tracker::Tracker(const Store& table) : table_(table) {
  const Layout& layout = table.layout();
  const RecordFormat format(layout);
  for (std::size_t plane = 0; layout.blocks_per_row == 1 && plane < format.count(); ++plane)
    first_block_.push_back(format.extent_of(plane, layout.run_of_block(0)));
  if (!first_block_.empty()) even_blocks_ = layout.data_bytes / layout.block_bytes;
}

// Calls visit(bytes) for each plane.
template <class Visit>
void Tracker::for_each_plane(std::uint64_t block, const Visit& visit) const {
  const std::byte* const data = table_.stripes().data;
  if (block < even_blocks_) [[likely]] {
    for (const auto [offset, bytes] : first_block_)
      visit(std::span(data + offset + block * bytes, bytes));
    return;
  }
  const RecordFormat format(table_.layout());
  for (std::size_t plane = 0; plane < format.count(); ++plane) {
    const auto [offset, bytes] = format.extent_of(plane, table_.layout().run_of_block(block));
    visit(std::span(data + offset, bytes));
  }
}

void Tracker::expect_block(std::uint64_t block) const {
  for_each_plane(block, [](std::span<const std::byte> bytes) {
    RowFetcher(bytes.size()).fetch<Intent::kLater>(bytes.data());
  });
}

void Tracker::stamp(std::uint64_t block, Epoch epoch) {
  if (block >= stamps_.size()) {
    latest_.resize(block / kInAGroup + 1, 0);
    stamps_.resize(latest_.size() * kInAGroup, 0);
  }
  stamps_[block] = std::max(stamps_[block], epoch);
  latest_[block / kInAGroup] = std::max(latest_[block / kInAGroup], epoch);
}

Epoch Tracker::collect(const Caller& caller) {
  const Epoch epoch = ++epoch_;
  const bool is_locked = table_.stripes().has_locks;
  // Before rows are counted, since a writer that is at work may take a new one with no mark.
  if (is_locked && !fingerprint_) {
    table_.marks().keep();
    table_.await_writers(caller);
  }
  const std::optional now = is_locked ? std::optional(table_.fingerprint()) : std::nullopt;
  if (is_locked && now == fingerprint_) return epoch;
  const std::uint64_t blocks =
      table_.is_keyed() ? table_.index()->rows().used() : table_.layout().block_count();
  blocks_ = std::max(blocks_, blocks);
  if (blocks_ > 0) stamp(blocks_ - 1, 0);
  if (!is_locked) {
    hashes_.resize(blocks_, 0);
    for (std::uint64_t block = 0; block < blocks_; ++block) {
      if (block + kBlocksAhead < blocks_) expect_block(block + kBlocksAhead);
      copy_block(block);
      note_copy(block, epoch);
    }
    return epoch;
  }
  fingerprint_.reset();
  // The last word of marks may have some of rows that have only just come into use.
  table_.marks().take(blocks_, [&](std::uint64_t block) {
    if (block >= table_.layout().block_count()) return;  // a stray write
    stamp(block, epoch);
    blocks_ = std::max(blocks_, block + 1);
  });
  table_.await_writers(caller);
  fingerprint_ = now;
  return epoch;
}

template <class Visit>
void Tracker::for_each_since(Epoch seen, std::uint64_t first, const Visit& visit) const {
  for (std::uint64_t block = first; block < blocks_;) {
    const std::uint64_t group = block / kInAGroup;
    const std::uint64_t end = std::min(blocks_, (group + 1) * kInAGroup);
    for (; block < end && (seen == 0 || latest_[group] > seen); ++block) {
      if ((seen == 0 || stamps_[block] > seen) && !visit(block)) return;
    }
    block = end;
  }
}

std::uint64_t Tracker::count_since(Epoch seen) const {
  if (seen == 0) return blocks_;
  std::uint64_t count = 0;
  for_each_since(seen, 0, [&](std::uint64_t /*block*/) { return ++count > 0; });
  return count;
}

void Tracker::list_since(Epoch seen, std::uint64_t first, std::size_t most,
                         std::vector<std::uint64_t>& blocks) const {
  blocks.clear();
  for_each_since(seen, first, [&](std::uint64_t block) {
    blocks.push_back(block);
    return blocks.size() < most;
  });
}

void Tracker::copy_block(std::uint64_t block) {
  copy_.clear();
  for_each_plane(block, [&](std::span<const std::byte> bytes) { copy_.append(bytes); });
}

void Tracker::note_copy(std::uint64_t block, Epoch epoch) {
  const std::uint64_t hash = XXH3_64bits(copy_.data(), copy_.size());
  if (std::exchange(hashes_[block], hash) != hash) stamp(block, epoch);
}

void Tracker::read(std::span<const std::uint64_t> blocks, const Caller& caller, const Take& take) {
  Stripes stripes = table_.stripes();
  stripes.is_pinned = true;
  for (std::size_t i = 0; i < std::min(kBlocksAhead, blocks.size()); ++i) expect_block(blocks[i]);
  if (table_.is_keyed()) return read_keyed(blocks, stripes, caller, take);
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (i + kBlocksAhead < blocks.size()) expect_block(blocks[i + kBlocksAhead]);
    const auto copy = [&] { copy_block(blocks[i]); };
    stripes.read_stably(stripe_of(blocks[i], stripes.mask), caller, std::cref(copy));
    // Or a block that changed before this copy, and then changed back, would pass for unchanged.
    if (!stripes.has_locks) note_copy(blocks[i], epoch_ + 1);
    take(blocks[i], copy_);
  }
}

// A row that passes to another key meanwhile is marked, and so is read again.
void Tracker::read_keyed(std::span<const std::uint64_t> rows, const Stripes& stripes,
                         const Caller& caller, const Take& take) {
  const KeyIndex& index = *table_.index();
  std::array<std::uint64_t, Locations::kMost> words{};
  for (const std::uint64_t row : rows) index.expect_word_in(row);
  for (std::size_t i = 0; i < rows.size(); ++i) words[i] = index.word_in(rows[i]);
  std::string text;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (const std::size_t soon = i + kBlocksAhead; soon < rows.size()) {
      expect_block(rows[soon]);
      index.expect_bucket_of(words[soon]);
      if (index.text() != nullptr) index.text()->expect_head(rows[soon]);
    }
    const auto copy = [&] {
      if (!index.has_word_in(rows[i], words[i])) return copy_.clear();
      copy_block(rows[i]);
      if (index.text() == nullptr) return pack_key(table_.spec(), words[i], copy_);
      index.text()->read(rows[i], text);
      pack_string(text, copy_);
    };
    stripes.read_stably(index.stripe_of_word(words[i]), caller, std::cref(copy));
    take(rows[i], copy_);
  }
}

}  // namespace mvd::core
