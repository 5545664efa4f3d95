#include "follow/patch.h"

#include <algorithm>

#include "base/error.h"
#include "ops/records.h"

namespace mvd::daemon {
namespace {

using core::RecordFormat;

void require_sound(bool holds, const core::Schema& table) {
  if (!holds)
    core::fail(MVD_MISMATCH, "it has sent records that do not go with table '{}'", table.name());
}

bool narrows(const core::Schema& source, const core::Schema& own) {
  return own.spec().stored != source.spec().stored;
}

// `bytes` counts computed values.
void narrow(const core::Schema& source, const core::Schema& own, const std::byte* stored,
            std::size_t bytes, std::byte* out) {
  thread_local core::Buffer<std::byte> decoded;
  if (source.spec().is_narrow()) {
    decoded.resize(bytes);
    source.layout().codec.decode(stored, 0, bytes, decoded.data());
    stored = decoded.data();
  }
  const auto* const values = reinterpret_cast<const float*>(stored);
  if (const auto at = own.layout().codec.find_misfit(values, bytes / sizeof(float))) {
    core::fail(MVD_INVALID, "table '{}' holds {}, for which {} has no room", own.name(),
               values[*at], core::type_name(own.spec().stored));
  }
  own.layout().codec.encode(stored, bytes, out);
}

}  // namespace

Patch::Patch(const core::Schema& source, const core::Schema& own, core::Changes::Blocks blocks) {
  source.is_keyed() ? take_keys(source, own, blocks) : take_runs(source, own, blocks);
}

void Patch::take_runs(const core::Schema& source, const core::Schema& own,
                      core::Changes::Blocks blocks) {
  const RecordFormat format(source.layout());
  const core::Codec& codec = own.layout().codec;
  std::uint64_t bytes = 0;
  runs_.reserve(blocks.size());
  for (const core::ChangedBlock* const block : blocks) {
    require_sound(block->block < source.layout().block_count(), source);
    const core::Run run = runs_.emplace_back(source.layout().run_of_block(block->block));
    require_sound(block->bytes == format.bytes_of(run), source);
    bytes += narrows(source, own) ? codec.stored_bytes(run.bytes()) : block->bytes;
  }
  records_.resize(bytes);
  std::byte* out = records_.data();
  if (!narrows(source, own)) {
    planes_ = format.count();
    for (const core::ChangedBlock* const block : blocks)
      out = std::ranges::copy(block->contents(), out).out;
    return;
  }
  for (std::size_t i = 0; i < blocks.size(); out += codec.stored_bytes(runs_[i++].bytes()))
    narrow(source, own, blocks[i]->contents().data(), runs_[i].bytes(), out);
}

void Patch::take_keys(const core::Schema& source, const core::Schema& own,
                      core::Changes::Blocks blocks) {
  const RecordFormat format(own.layout());
  const std::uint64_t record_bytes = RecordFormat(source.layout()).row_bytes();
  std::vector<const std::byte*> records;
  core::PackedKeys packed;
  for (const core::ChangedBlock* const block : blocks) {
    require_sound(
        block->block < source.layout().rows && (block->bytes == 0 || block->bytes > record_bytes),
        source);
    const std::span key = block->contents().subspan(block->bytes > 0 ? record_bytes : 0);
    rows_.push_back({block->block, key});
    if (key.empty()) continue;
    require_sound(source.spec().has_strings() ? core::count_strings(key) == 1
                                              : key.size() == sizeof(std::uint64_t),
                  source);
    packed.append(key);
    records.push_back(block->contents().data());
  }
  keys_ = {own.spec(), std::move(packed)};
  records_.resize(records.size() * format.row_bytes(), std::byte{0});
  std::byte* out = records_.data();
  for (std::size_t plane = 0, at = 0; plane < format.count(); ++plane) {
    const std::size_t size = format.row_bytes(plane);
    const bool is_usage = own.layout().has_usage && plane + 1 == format.count();
    if (is_usage) at = record_bytes - size;
    for (const std::byte* const record : records) {
      if (!narrows(source, own) || is_usage) {
        std::copy_n(record + at, size, out);
      } else if (plane == RecordFormat::kValues) {
        narrow(source, own, record, own.layout().row_bytes, out);
      }
      out += size;
    }
    at += size;
  }
}

void Patch::find_erasures(SourceRows& rows, const core::Shard& copy) {
  erased_ = rows.reassign(std::exchange(rows_, {}), copy);
}

void Patch::apply(const core::Shard& copy, const core::Caller& caller) const {
  const core::Spec& spec = copy.spec();
  if (copy.is_keyed()) {
    if (erased_.size() > 0)
      std::ignore = copy.erase(core::ids_of(core::listed(spec, erased_.ids())), caller);
    return core::write_records(copy,
                               {core::listed(spec, keys_.ids()),
                                {0, copy.layout().row_bytes},
                                {records_.data(), records_.size()}},
                               caller);
  }
  const RecordFormat format(copy.layout());
  const std::byte* from = records_.data();
  for (const core::Run run : runs_) {
    for (std::size_t plane = 0; plane < planes_; from += format.bytes_of(plane++, run))
      copy.load(plane, run, from);
  }
}

std::uint64_t Patch::bytes() const {
  return sizeof(Patch) + records_.size() + runs_.size() * sizeof(core::Run) +
         (keys_.size() + erased_.size()) * sizeof(std::uint64_t);
}

}  // namespace mvd::daemon
