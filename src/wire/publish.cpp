#include "wire/publish.h"

#include <cmath>

#include "base/error.h"
#include "table/layout.h"
#include "wire/spec_json.h"

namespace mvd::core {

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

Message Publication::ask(const char* operation, Json request, std::uint64_t bytes) const {
  request.update({{"op", operation},
                  {"name", name_},
                  {"for_job", options_.lifetime == MVD_LIFETIME_JOB},
                  {"replace", options_.replace != 0}});
  return link_.ask(std::move(request), stretched(link_.caller.limit, bytes));
}

void Publication::check_room(std::uint64_t bytes) const { ask("vacancy", {{"bytes", bytes}}); }

Mapping Publication::draft(Json request, std::uint64_t bytes) {
  const Message reply = ask("draft", std::move(request), bytes);
  draft_ = reply.body.at("draft");
  return {reply.descriptors.at(0).get(), bytes, true};
}

Mapping Publication::draft_table(const Spec& spec) {
  return draft({{"object", kTableObject}, {"spec", spec_to_json(spec)}},
               Layout(spec).segment_bytes);
}

void Publication::draft_image(const char* kind, std::span<const BatchSlot> slots) {
  const std::vector<SlotRecord> records = records_of(slots);
  const std::uint64_t bytes = image_bytes(records);
  image_ =
      draft({{"object", kind}, {"bytes", bytes}, {"facts", image_facts(kind, records)}}, bytes);
  write_image(slots, image_->data());
}

void Publication::commit() const { ask("publish", {{"draft", draft_}}); }

Image::Image(std::span<const BatchSlot> slots) : own_(image_bytes(records_of(slots))) {
  write_image(slots, own_.data());
  slots_ = read_image(own_);
}

Image::Image(const Message& reply)
    : mapping_(std::in_place, reply.descriptors.at(0).get(), reply.body.at("bytes"), false),
      slots_(read_image({mapping_->data(), mapping_->size()})) {}

}  // namespace mvd::core
