#include "service/object.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/resources.h"
#include "cluster/publish.h"
#include "numa/pages.h"
#include "wire/spec_json.h"

namespace mvd::daemon {
namespace {

// Better a table in another place than none.
Store::Allocation allocate_to_restore(Store& store, const std::string& what, core::Spec spec) {
  try {
    return store.allocate_table(what, spec);
  } catch (const core::Error& error) {
    if (std::exchange(spec.placement, {}) == core::Placement()) throw;
    spdlog::warn("{}; trying the default placement", error.what());
    return store.allocate_table(what, spec);
  }
}

}  // namespace

Object::Object(std::string name, const core::Spec& spec, Store& store, Contents contents)
    : store_(store), name_(std::move(name)), kind_(core::kTableObject) {
  const std::string what = "table '" + name_ + "'";
  Store::Allocation memory = contents == kToBeRestored ? allocate_to_restore(store, what, spec)
                                                       : store.allocate_table(what, spec);
  placement_ = memory.arrangement.placement;
  counters_.emplace(core::Backing::kMemfd, "mvd.counters", core::Meter::kSegmentBytes);
  core::Spec filled = spec;
  if (contents != kInitialValues) {
    filled.init = MVD_INIT_CONSTANT;
    filled.init_a = 0;
  }
  core::Shard::format(memory.mapping, filled, core::usable_cpus(core::affinity_cpus()),
                      memory.arrangement.partitions);
  if (contents == kInitialValues && spec.share.shards > 1 && spec.share.shard == 0)
    making_ = Making::kUnfinished;
  segment_ = std::move(memory.segment);
  shard_ = std::make_shared<const core::Shard>(name_, spec, std::move(memory.mapping),
                                               core::Pinning::kNone, counters_->map());
  spdlog::info("created table '{}': {}", name_, core::describe(spec));
}

Object::Object(std::string name, std::string kind, core::Json facts, std::uint64_t bytes,
               Store& store)
    : store_(store), name_(std::move(name)), kind_(std::move(kind)), facts_(std::move(facts)) {
  if ((kind_ != core::kSparseObject && kind_ != core::kBatchObject &&
       kind_ != core::kSnapshotObject) ||
      !facts_.is_object() || bytes < sizeof(core::ImageHeader)) {
    core::fail(MVD_INVALID, "the daemon knows no such kind of object");
  }
  Store::Allocation memory = store.allocate_image(kind_ + " '" + name_ + "'", bytes);
  placement_ = memory.arrangement.placement;
  segment_ = std::move(memory.segment);
  image_ = std::move(memory.mapping);
}

Object::~Object() {
  if (shard_) store_.keep_mapped(*segment_, std::move(shard_));
}

core::Json Object::description() const {
  core::Json json = {{"name", name_}, {"object", kind_}, {"bytes", segment_->size()}};
  shard_ ? json["spec"] = core::spec_to_json(shard_->spec()) : json["facts"] = facts_;
  if (making_ != Making::kFinished) json["unfinished"] = true;
  return json;
}

core::Message Object::lend(bool writable) const {
  core::Message reply{.body = description()};
  reply.descriptors.push_back(segment_->lend(writable));
  if (counters_) reply.descriptors.push_back(counters_->reopen(true));
  return reply;
}

core::Json Object::pages() const {
  const core::Pages pages = core::find_pages(*segment_);
  return {
      {"placement", placement_ != core::Placement() ? core::Json(core::placement_name(placement_))
                                                    : core::Json()},
      {"nodes", pages.bytes_by_node},
      {"huge_bytes", pages.huge_bytes}};
}

core::Json Object::activity() const {
  const core::Meter& meter = shard_->meter();
  const auto [reads, more_read] = meter.total(core::Event::kRead);
  const auto [writes, more_written] = meter.total(core::Event::kWrite);
  const auto [waits, nanoseconds] = meter.total(core::Event::kWait);
  return {{"reads", reads},
          {"rows_read", reads + more_read},
          {"writes", writes},
          {"rows_written", writes + more_written},
          {"lock_waits", waits},
          {"lock_wait_nanoseconds", nanoseconds},
          {"repairs", shard_->stripes().repairs->load()}};
}

void Object::mark_removed() const {
  if (shard_) return shard_->mark_removed();
  image_->at<core::ImageHeader>(0)->outdated = 1;
}

}  // namespace mvd::daemon
