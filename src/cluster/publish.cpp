#include "cluster/publish.h"

#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "cluster/lifecycle.h"
#include "protocol/spec_json.h"
#include "store/layout.h"

namespace mvd::core {

DaemonLink link_to(const Cluster& cluster, const std::string& job) {
  LocalLink* const plain = cluster.plain();
  return {[&cluster, job](Json request, const WaitLimit& limit) {
            if (!job.empty()) request["job"] = job;
            return cluster.ask(std::move(request), limit);
          },
          plain != nullptr ? Caller{plain->client(), &plain->control(), cluster.limit()}
                           : Caller{kNobody, nullptr, cluster.limit()},
          plain != nullptr ? nullptr : &cluster};
}

SaveNotice::SaveNotice() : id_(random_token()) {}

void SaveNotice::confirm(const DaemonLink& link) const {
  try {
    link.ask({{"op", "saved"}, {"save", id_}}, link.caller.limit);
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

WaitLimit stretched(WaitLimit limit, std::uint64_t bytes) {
  constexpr double kSlowestBytesPerSecond = 20e6;  // slower than any machine fills memory
  limit.seconds += std::floor(static_cast<double>(bytes) / kSlowestBytesPerSecond);
  return limit;
}

Publication::Publication(const DaemonLink& link, std::string name,
                         const mvd_publish_options& options)
    : link_(link), name_(std::move(name)), options_(options) {
  if (options.lifetime != MVD_LIFETIME_DAEMON && options.lifetime != MVD_LIFETIME_JOB)
    fail(MVD_INVALID, "lifetime {} is unknown", options.lifetime);
  if (options.replace != 0 && options.replace != 1)
    fail(MVD_INVALID, "replace is {}, but must be 0 or 1", options.replace);
  check_room(0);
}

Json Publication::request_for(const char* operation, Json request) const {
  request.update({{"op", operation},
                  {"name", name_},
                  {"for_job", options_.lifetime == MVD_LIFETIME_JOB},
                  {"replace", options_.replace != 0}});
  return request;
}

Message Publication::ask(const char* operation, Json request, std::uint64_t bytes) const {
  return link_.ask(request_for(operation, std::move(request)),
                   stretched(link_.caller.limit, bytes));
}

void Publication::check_room(std::uint64_t bytes) const { ask("vacancy", {{"bytes", bytes}}); }

Mapping Publication::draft(Json request, std::uint64_t bytes) {
  draft_ = ask("draft", std::move(request), bytes);
  return {std::exchange(draft_.descriptors, {}).at(0).get(), bytes, true};
}

Mapping Publication::draft_table(const Spec& spec) {
  return draft({{"object", kTableObject}, {"spec", spec_to_json(spec)}},
               Layout(spec).segment_bytes);
}

const ShardedTable& Publication::draft_sharded_table(const Spec& spec) {
  return *(sharded_ = draft_sharded(*link_.cluster, spec, request_for("draft", Json::object())));
}

void Publication::draft_image(const char* kind, std::span<const BatchSlot> slots) {
  const std::vector<SlotRecord> records = records_of(slots);
  const std::uint64_t bytes = image_bytes(records);
  image_ =
      draft({{"object", kind}, {"bytes", bytes}, {"facts", image_facts(kind, records)}}, bytes);
  write_image(slots, image_->data());
  upload(draft_, *image_, 0, bytes, link_.caller.limit);
}

void Publication::commit(Source source) const {
  link_.note_use(name_);
  Json request = {{"from_file", source == Source::kFile}};
  if (sharded_) return publish_sharded(*sharded_, request_for("publish", std::move(request)));
  request["draft"] = draft_.body.at("draft");
  ask("publish", std::move(request));
  if (link_.cluster != nullptr && options_.replace != 0)
    link_.cluster->drop_shards(name_, std::nullopt);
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
  if (lines.labels != nullptr) lent_->fetch(lines.labels, lines.rows * sizeof *lines.labels);
}

}  // namespace mvd::core
