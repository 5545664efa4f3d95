#include "service/object.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/resources.h"
#include "cluster/publish.h"
#include "wire/spec_json.h"

namespace mvd::daemon {

Object::Object(std::string name, const core::Spec& spec, Store& store, Contents contents)
    : store_(store), name_(std::move(name)), kind_(core::kTableObject) {
  Store::Allocation memory =
      store.allocate_data("table '" + name_ + "'", core::Layout(spec).segment_bytes);
  core::Spec filled = spec;
  if (contents == kBlank) {
    filled.init = MVD_INIT_CONSTANT;
    filled.init_a = 0;
  }
  core::Shard::format(memory.mapping, filled, core::usable_cpus(core::affinity_cpus()));
  if (contents == kInitialValues && spec.share.shards > 1 && spec.share.shard == 0)
    making_ = Making::kUnfinished;
  segment_ = std::move(memory.segment);
  shard_ = std::make_shared<const core::Shard>(name_, spec, std::move(memory.mapping));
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
  Store::Allocation memory = store.allocate_data(kind_ + " '" + name_ + "'", bytes);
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
  return reply;
}

void Object::mark_removed() const {
  if (shard_) return shard_->mark_removed();
  image_->at<core::ImageHeader>(0)->outdated = 1;
}

}  // namespace mvd::daemon
