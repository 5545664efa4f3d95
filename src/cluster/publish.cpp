#include "cluster/publish.h"

#include "base/error.h"
#include "base/text.h"

namespace mvd::core {

Message DaemonLink::ask(control::Request request, std::uint64_t bytes) const {
  if (!job.empty()) request.job = job;
  return cluster.ask(std::move(request), stretched(limit(), bytes));
}

SaveNotice::SaveNotice() : id_(random_token()) {}

void SaveNotice::confirm(const DaemonLink& link) const {
  try {
    link.ask(control::Saved{id_});
  } catch (const Error&) {
    // At worst, mvd stop asks for a save that is not needed.
  }
}

Json image_facts(std::string_view kind, std::span<const SlotRecord> slots) {
  if (kind == kBatchObject) return {{"kind", "batch"}, {"slots", slots.size()}};
  const SparseShape& matrix = slots[0].shape;
  return {{"kind", format_name(matrix.format)},
          {"type", type_name(matrix.type)},
          {"rows", matrix.rows},
          {"cols", matrix.cols}};
}

Json snapshot_facts(std::uint64_t version, std::uint64_t group, std::size_t ranks) {
  return {{"kind", kSnapshotObject}, {"version", version}, {"group", group}, {"ranks", ranks}};
}

Publication::Publication(const DaemonLink& link, std::string name,
                         const mvd_publish_options& options)
    : link_(link),
      object_{{std::move(name), options.lifetime == MVD_LIFETIME_JOB, options.replace != 0}} {
  if (options.lifetime != MVD_LIFETIME_DAEMON && options.lifetime != MVD_LIFETIME_JOB)
    fail(MVD_INVALID, "lifetime {} is unknown", options.lifetime);
  if (options.replace != 0 && options.replace != 1)
    fail(MVD_INVALID, "replace is {}, but must be 0 or 1", options.replace);
  if (link.transaction != nullptr) link.transaction->check_vacant(object_.to);
  check_room(0);
}

void Publication::check_room(std::uint64_t bytes) const {
  link_.ask(control::Vacancy{object_.to, bytes});
}

const Table& Publication::draft_table(const Spec& spec) {
  object_.table = core::draft_table(link_.cluster, spec, {object_.to, kTableObject});
  return *object_.table.table;
}

void Publication::draft_image(const char* kind, std::span<const BatchSlot> slots) {
  const std::vector<SlotRecord> records = records_of(slots);
  const std::uint64_t bytes = image_bytes(records);
  object_.lent_image = link_.ask(
      control::Draft{
          .to = object_.to, .object = kind, .bytes = bytes, .facts = image_facts(kind, records)},
      bytes);
  object_.image.emplace(std::exchange(object_.lent_image.descriptors, {}).at(0).get(), bytes, true);
  write_image(slots, object_.image->data());
  upload(object_.lent_image, *object_.image, 0, bytes, link_.limit());
}

void Publication::commit(Source source) {
  object_.is_from_file = source == Source::kFile;
  if (link_.transaction != nullptr) return link_.transaction->add(std::move(object_));
  Transaction alone;
  alone.add(std::move(object_));
  alone.commit(link_);
}

Image::Image(std::span<const BatchSlot> slots) : own_(image_bytes(records_of(slots))) {
  write_image(slots, own_.data());
  slots_ = read_image(own_);
}

Image::Image(const Message& reply, const WaitLimit& limit, Entries entries)
    : lent_(std::in_place, reply, limit) {
  const std::span image = lent_->bytes();
  if (entries == Entries::kNow) {
    lent_->fetch(image);
  } else {
    // What says where the lines are: the blocks' ids, or the offsets.
    const auto* const record = reinterpret_cast<const SlotRecord*>(
        lent_->fetch(image.data() + sizeof(ImageHeader), sizeof(SlotRecord)).data());
    lent_->fetch(image_arrays({record, 1}, image.data()).at(record->shape.has_blocks() ? 1 : 2));
  }
  slots_ = read_image(image);
}

void Image::fetch(const Sparse& lines) const {
  if (is_whole()) return;
  const std::uint64_t first = lines.has_blocks() ? 0 : lines.starts[0];
  const std::size_t size = element_bytes(lines.type);
  lent_->fetch(lines.values + first * size, lines.entries * size);
  if (!lines.has_blocks())
    lent_->fetch(lines.indices + first, lines.entries * sizeof *lines.indices);
  const auto& [values, offsets, query_ids] = lines.labels;
  if (offsets != nullptr) lent_->fetch(offsets, (lines.rows + 1) * sizeof *offsets);
  if (const std::span all = lines.labels.of(0, lines.rows); !all.empty())
    lent_->fetch(all.data(), all.size_bytes());
  if (query_ids != nullptr) lent_->fetch(query_ids, lines.rows * sizeof *query_ids);
}

}  // namespace mvd::core
