#include "service/object.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/resources.h"
#include "cluster/publish.h"
#include "protocol/spec_json.h"
#include "recovery/remains.h"
#include "shm/pages.h"

namespace mvd::daemon {
namespace {

// Better a table in another place than none.
Allocator::Allocation allocate_to_restore(Allocator& allocator, const std::string& what,
                                          core::Spec spec) {
  try {
    return allocator.allocate_table(what, spec);
  } catch (const core::Error& error) {
    if (std::exchange(spec.placement, {}) == core::Placement()) throw;
    spdlog::warn("{}; trying the default placement", error.what());
    return allocator.allocate_table(what, spec);
  }
}

}  // namespace

Object::Object(std::string name, core::Spec spec, Allocator& allocator, Contents contents,
               const Object* twin)
    : allocator_(allocator), name_(std::move(name)), kind_(core::kTableObject) {
  const std::string what = "table '" + name_ + "'";
  if (spec.grows()) spec.most_keys = allocator.most_keys_for(spec);
  Allocator::Allocation memory = contents == kToBeRestored
                                     ? allocate_to_restore(allocator, what, spec)
                                     : allocator.allocate_table(what, spec);
  placement_ = memory.arrangement.placement;
  serial_ = memory.serial;
  counters_serial_ = twin != nullptr ? twin->counters_serial_ : serial_;
  counters_ = twin != nullptr ? twin->counters_ : allocator.counters_for(serial_, nullptr);
  core::Spec filled = spec;
  if (contents == kBlank || contents == kToBeRestored) {
    filled.init = MVD_INIT_CONSTANT;
    filled.init_a = 0;
  }
  core::Shard::format(memory.mapping, filled, core::usable_cpus(core::affinity_cpus()),
                      memory.arrangement.partitions);
  lineage_ = {spec.share.table_id};
  segment_ = std::move(memory.segment);
  shard_ = std::make_shared<const core::Shard>(name_, spec, std::move(memory.mapping),
                                               core::Pinning::kNone, counters_->map());
  // With no line at all, no write of a waiting key could be counted.
  if (shard_->layout().grows)
    grow({.rows = spec.grows() ? 0 : shard_->layout().rows, .lines = spec.admits() ? 1U : 0U});
  spdlog::info("created {}table '{}': {}", twin != nullptr ? "another copy of " : "", name_,
               core::describe(spec));
}

Object::Object(std::string name, std::string kind, core::Json facts, std::uint64_t bytes,
               Allocator& allocator)
    : allocator_(allocator),
      name_(std::move(name)),
      kind_(std::move(kind)),
      facts_(std::move(facts)) {
  if ((kind_ != core::kSparseObject && kind_ != core::kBatchObject &&
       kind_ != core::kSnapshotObject) ||
      !facts_.is_object() || bytes < sizeof(core::ImageHeader)) {
    core::fail(MVD_INVALID, "the daemon knows no such kind of object");
  }
  Allocator::Allocation memory = allocator.allocate_image(kind_ + " '" + name_ + "'", bytes);
  placement_ = memory.arrangement.placement;
  serial_ = memory.serial;
  segment_ = std::move(memory.segment);
  image_ = std::move(memory.mapping);
}

Object::Object(std::uint64_t serial, const core::Json& record, Remains& remains,
               Allocator& allocator)
    : allocator_(allocator),
      name_(record.at("name")),
      kind_(record.at("object")),
      facts_(record.value("facts", core::Json())),
      serial_(serial),
      loss_(record.value("lost", "")) {
  if (is_lost()) return;
  try {
    adopt_memory(record, remains);
  } catch (const core::Error& error) {
    if (error.status() != MVD_MISMATCH) throw;
    const std::string aside = remains.set_aside(std::to_string(serial));
    loss_ = error.what() + (aside.empty() ? "" : "; what there is of it is in " + aside);
    spdlog::error("cannot read {} '{}', so it is not adopted: {}", kind_, name_, loss_);
  }
}

void Object::adopt_memory(const core::Json& record, Remains& remains) {
  std::optional<core::Spec> spec;
  if (kind_ == core::kTableObject) spec = core::spec_from_json(name_, record.at("spec"));
  const bool grows = spec && core::Layout(*spec).grows;
  Allocator::Allocation memory =
      grows ? allocator_.adopt(remains, serial_, core::Layout(*spec).segment_bytes,
                               Allocator::Charge::kNone)
            : allocator_.adopt(remains, serial_, record.at("bytes"), Allocator::Charge::kData);
  if (spec) {
    counters_serial_ = record.at("counters");
    SegmentPtr counters = allocator_.counters_for(counters_serial_, &remains);
    try {
      shard_ = std::make_shared<const core::Shard>(name_, *spec, std::move(memory.mapping),
                                                   core::Pinning::kNone, counters->map());
    } catch (const core::Error&) {
      counters->unlink();
      throw;
    }
    counters_ = std::move(counters);
    if (grows) {
      reserved_ = ready_ = shard_->index()->ready();
      allocator_.charge_growth(*memory.segment, shard_->layout().bytes_for(ready_));
    }
    shard_->mark_removed(false);  // as it is if the daemon died in its last save
  } else {
    // A draft has no header until its client has written one.
    if (!record.contains("draft"))
      memory.mapping.at<core::SegmentHeader>(0)->check(core::SegmentKind::kBatch);
    image_ = std::move(memory.mapping);
  }
  segment_ = std::move(memory.segment);
  placement_ = {record.at("placement").at(0), record.at("placement").at(1)};
  lineage_ = {spec ? spec->share.table_id : 0, record.contains("sealed")};
  if (record.contains("saved")) saved_ = record.at("saved");
}

core::Json Object::record() const {
  if (is_lost()) return {{"name", name_}, {"object", kind_}, {"lost", loss_}};
  core::Json record = description();
  record.update({{"placement", {placement_.form, placement_.node}},

                 {"counters", counters_serial_}});
  const std::lock_guard lock(mutex_);
  if (saved_) record["saved"] = *saved_;
  return record;
}

void Object::check_whole() const {
  if (!is_lost()) return;
  core::fail(MVD_STALE, "{} '{}' was lost while no daemon ran: {}. Restore it, or remove it", kind_,
             name_, loss_);
}

void Object::check_kind(const std::string& wanted) const {
  check_whole();
  if (kind_ != wanted) core::fail(MVD_MISMATCH, "'{}' is a {}, not a {}", name_, kind_, wanted);
}

void Object::check_place(std::uint32_t shard, std::uint32_t shards) const {
  if (shard_) core::check_share(name_, shard_->spec(), shard, shards);
}

Object::Lineage Object::lineage() const {
  const std::lock_guard lock(mutex_);
  return lineage_;
}

void Object::set_lineage(Lineage lineage) const {
  const std::lock_guard lock(mutex_);
  lineage_ = lineage;
}

bool Object::seal_if_idle() const {
  const std::lock_guard lock(mutex_);
  return !segment_->in_use() && !std::exchange(lineage_.is_sealed, true);
}

core::Spec Object::spec(const Lineage& lineage) const {
  core::Spec spec = shard_->spec();
  spec.share.table_id = lineage.table;
  return spec;
}

std::uint64_t Object::fingerprint() const {
  finish_reserving();  // whose splits would pass for writes
  return shard_ ? shard_->fingerprint() + shard_->tenure().since : 0;
}

bool Object::is_saved() const {
  if (is_lost()) return true;
  const std::uint64_t now = fingerprint();
  const std::lock_guard lock(mutex_);
  return saved_ == now;
}

bool Object::was_ever_saved() const {
  const std::lock_guard lock(mutex_);
  return saved_.has_value();
}

void Object::mark_saved() const {
  const std::uint64_t now = fingerprint();
  const std::lock_guard lock(mutex_);
  saved_ = now;
}

void Object::begin_save(const std::string& save) const {
  constexpr std::size_t kMostSaves = 16;  // the others have most likely been given up
  const std::uint64_t now = fingerprint();
  const std::lock_guard lock(mutex_);
  if (saves_.size() == kMostSaves) saves_.pop_front();
  saves_.emplace_back(save, now);
}

bool Object::end_save(const std::string& save) const {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(saves_, save, &decltype(saves_)::value_type::first);
  if (found == saves_.end()) return false;
  saved_ = found->second;
  saves_.erase(saves_.begin(), found + 1);
  return true;
}

std::unique_lock<std::mutex> Object::take_turn_at_tracker() const {
  std::unique_lock turn(tracking_);
  if (tracker_ && tracker_->is_worn_out()) {
    tracker_.reset();
    incarnation_ = core::random_number();
  }
  if (shard_ && !tracker_) tracker_ = std::make_unique<core::Tracker>(*shard_);
  return turn;
}

void Object::renew_incarnation() const {
  const std::lock_guard turn(tracking_);
  tracker_.reset();
  incarnation_ = core::random_number();
}

Object::~Object() {
  finish_reserving();
  if (segment_) allocator_.remember(*segment_, name_, std::move(shard_));
}

core::Json Object::description() const {
  if (is_lost())
    return {{"name", name_}, {"object", kind_}, {"bytes", 0}, {"facts", {{"kind", "lost"}}}};
  core::Json json = {{"name", name_}, {"object", kind_}, {"bytes", segment_->size()}};
  if (shard_ && shard_->layout().grows)
    json.update({{"bytes", shard_->layout().bytes_for(reserved())}, {"segment", serial_}});
  const Lineage now = lineage();
  shard_ ? json["spec"] = core::spec_to_json(spec(now)) : json["facts"] = facts_;
  if (now.is_sealed) json["sealed"] = true;
  return json;
}

core::Message Object::lend(bool writable) const {
  check_whole();
  core::Message reply;
  reply.descriptors.push_back(segment_->lend(writable));  // first, so that it is not sealed unseen
  reply.body = description();
  reply.body.update({{"incarnation", incarnation()}, {"serial", serial_}});
  if (counters_) reply.descriptors.push_back(counters_->reopen(true));
  return reply;
}

core::Json Object::pages() const {
  check_whole();
  const core::Pages pages =
      core::find_pages(*segment_, shard_ ? shard_->layout().extents_for(reserved())
                                         : std::vector{core::Extent{0, segment_->size()}});
  return {
      {"placement", placement_ != core::Placement() ? core::Json(core::placement_name(placement_))
                                                    : core::Json()},
      {"nodes", pages.bytes_by_node},
      {"huge_bytes", pages.huge_bytes}};
}

core::Json Object::activity() const {
  const core::Counters& counters = shard_->counters();
  const auto [reads, more_read] = counters.total(core::Event::kRead);
  const auto [writes, more_written] = counters.total(core::Event::kWrite);
  const auto [waits, nanoseconds] = counters.total(core::Event::kWait);
  core::Json counts = {{"reads", reads},
                       {"rows_read", reads + more_read},
                       {"writes", writes},
                       {"rows_written", writes + more_written},
                       {"lock_waits", waits},
                       {"lock_wait_nanoseconds", nanoseconds},
                       {"repairs", shard_->repairs()}};
  if (const core::KeyIndex* const index = shard_->index()) {
    const core::KeyHistory history = shard_->history();
    counts.update(
        {{"keys", index->rows().key_count()},
         {"insertions", shard_->insertions()},
         {"evictions", history.evictions},
         {"refusals", history.refusals},
         {"waiting_keys", index->admission() != nullptr ? index->admission()->key_count() : 0}});
  }
  return counts;
}

void Object::mark_removed() const {
  if (shard_) return shard_->mark_removed();
  if (image_) image_->at<core::ImageHeader>(0)->outdated = 1;
}

}  // namespace mvd::daemon
