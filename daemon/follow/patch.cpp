#include "follow/patch.h"

#include <algorithm>

#include "base/error.h"
#include "ops/records.h"
#include "store/shard_runs.h"

namespace mvd::daemon {
namespace {

using core::RecordFormat;

// Measured: fresh pages took longer than all else that is done with a patch.
constexpr std::size_t kMostKeptBuffers = 256;
constexpr std::size_t kLeastKeptBytes = core::kPartBytes / 2;
thread_local std::vector<core::Buffer<std::byte>> kept_buffers;

void require_sound(bool holds, const core::Schema& table) {
  if (!holds)
    core::fail(MVD_MISMATCH, "it has sent records that do not go with table '{}'", table.name());
}

}  // namespace

Patch::Patch(const core::Schema& source, const core::Schema& own, core::Changes::Blocks blocks) {
  source.is_keyed() ? take_keys(source, own, blocks) : take_runs(source, own, blocks);
}

Patch::~Patch() {
  if (records_.size() >= kLeastKeptBytes && kept_buffers.size() < kept_buffers.capacity())
    kept_buffers.push_back(std::move(records_));
}

std::byte* Patch::make_records(std::uint64_t bytes) {
  kept_buffers.reserve(kMostKeptBuffers);
  if (bytes >= kLeastKeptBytes && !kept_buffers.empty()) {
    records_ = std::move(kept_buffers.back());
    kept_buffers.pop_back();
  }
  records_.resize(bytes);
  return records_.data();
}

void Patch::take_runs(const core::Schema& source, const core::Schema& own,
                      core::Changes::Blocks blocks) {
  const RecordFormat format(own.layout());
  const core::ShardRuns places(own.spec(), source.spec());
  std::uint64_t bytes = 0;
  for (const core::ChangedBlock* const block : blocks) bytes += block->bytes;
  runs_.reserve(blocks.size());
  std::byte* out = make_records(bytes);
  for (const core::ChangedBlock* const block : blocks) {
    require_sound(block->block < source.layout().block_count(), own);
    const core::Run whole = source.layout().run_of_block(block->block);
    require_sound(block->bytes == format.bytes_of(whole), own);
    places.for_each(whole, [&](core::Run run, core::Run in_table) {
      runs_.push_back(in_table);
      const std::byte* from = block->contents().data();
      if (run.bytes() == whole.bytes()) {
        out = std::copy_n(from, block->bytes, out);
        return;
      }
      for (std::size_t plane = 0; plane < format.count(); ++plane) {
        out = std::copy_n(from + format.bytes_of(plane, {whole.begin, run.begin}),
                          format.bytes_of(plane, run), out);
        from += format.bytes_of(plane, whole);
      }
    });
  }
}

void Patch::take_keys(const core::Schema& source, const core::Schema& own,
                      core::Changes::Blocks blocks) {
  const RecordFormat format(own.layout());
  const std::uint64_t record_bytes = format.row_bytes();
  std::vector<const std::byte*> records;
  core::PackedKeys packed;
  for (const core::ChangedBlock* const block : blocks) {
    require_sound(
        block->block < source.layout().rows && (block->bytes == 0 || block->bytes > record_bytes),
        own);
    const std::span key = block->contents().subspan(block->bytes > 0 ? record_bytes : 0);
    rows_.push_back({block->block, key});
    if (key.empty()) continue;
    require_sound(own.spec().has_strings() ? core::count_strings(key) == 1
                                           : key.size() == sizeof(std::uint64_t),
                  own);
    packed.append(key);
    records.push_back(block->contents().data());
  }
  keys_ = {own.spec(), std::move(packed)};
  std::byte* out = make_records(records.size() * record_bytes);
  for (std::size_t plane = 0, at = 0; plane < format.count(); ++plane) {
    const std::size_t size = format.row_bytes(plane);
    for (const std::byte* const record : records) out = std::copy_n(record + at, size, out);
    at += size;
  }
}

void Patch::find_erasures(SourceRows& rows, const core::Shard& copy) {
  erased_ = rows.reassign(std::exchange(rows_, {}), copy);
}

void Patch::apply_runs(const core::Shard& copy) const {
  constexpr std::size_t kRunsAhead = 8;
  const RecordFormat format(copy.layout());
  const std::byte* from = records_.data();
  for (std::size_t at = 0; at < runs_.size(); ++at) {
    for (std::size_t plane = 0; plane < format.count(); ++plane) {
      if (at + kRunsAhead < runs_.size()) {
        const std::span soon = copy.unlocked_memory(plane, runs_[at + kRunsAhead]);
        core::prefetch<core::Intent::kWrite>(soon.data(), std::min(soon.size(), core::kChunkBytes));
      }
      const std::span to = copy.unlocked_memory(plane, runs_[at]);
      std::copy_n(std::exchange(from, from + to.size()), to.size(), to.data());
    }
  }
}

void Patch::apply(const core::Shard& copy, const core::Caller& caller) const {
  if (!copy.is_keyed()) return apply_runs(copy);
  const core::Spec& spec = copy.spec();
  if (erased_.size() > 0)
    std::ignore = copy.erase(core::ids_of(core::listed(spec, erased_.ids())), caller);
  const core::Run row = {0, copy.layout().row_bytes};
  core::write_records(
      copy, {core::listed(spec, keys_.ids()), row, {records_.data(), records_.size()}}, caller);
}

std::uint64_t Patch::bytes() const {
  return sizeof(Patch) + records_.size() + runs_.size() * sizeof(core::Run) +
         (keys_.size() + erased_.size()) * sizeof(std::uint64_t);
}

}  // namespace mvd::daemon
