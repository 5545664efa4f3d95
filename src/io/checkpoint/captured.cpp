#include "io/checkpoint/captured.h"

#include <algorithm>

#include "io/checkpoint/table_writer.h"
#include "protocol/spec_json.h"
#include "store/sharding.h"

namespace mvd::core {
namespace {

bool is_for_want_of_it(const Error& error) {
  return error.status() == MVD_NOT_FOUND || error.status() == MVD_MISMATCH;
}

}  // namespace

void Captured::build_on(const ManifestEntry& earlier) {
  if (earlier.cursors.size() != shards_.size()) return;
  layers_ = earlier.layers;
  for (std::size_t daemon = 0; daemon < shards_.size(); ++daemon)
    shards_[daemon].cursor = earlier.cursors[daemon];
  shards_[0].kind = earlier.kind;
  waiting_fingerprint_ = earlier.fingerprint;
  if (is_table()) return;
  image_incarnation_ = shards_[0].cursor.incarnation;
  image_description_ = earlier.description;
}

void Captured::start_over() {
  layers_.clear();
  for (ObjectState& shard : shards_) shard.cursor = {shard.cursor.incarnation};
  image_incarnation_ = 0;
  image_.reset();
}

// Changes are restored about half as fast as a whole copy, and each layer is a file to keep open.
bool Captured::is_worth_starting_over() const {
  constexpr std::size_t kMostLayers = 64;
  std::uint64_t stored = pending();
  for (const Layer& layer : layers_) stored += layer.has_waiting_keys ? 0 : layer.bytes();
  return layers_.size() >= kMostLayers * shards_.size() || stored > bytes() + bytes() / 2 + 4096;
}

std::uint64_t Captured::bytes() const {
  std::uint64_t all = 0;
  for (const ObjectState& shard : shards_) all += shard.bytes;
  for (const Layer& layer : layers_) all += layer.has_waiting_keys ? layer.bytes() : 0;
  return all;
}

std::uint64_t Captured::pending() const {
  if (!is_table()) return layers_.empty() || !is_current() ? shards_[0].bytes : 0;
  std::uint64_t all = 0;
  for (const ObjectState& shard : shards_)
    all += shard.cursor.seen > 0 ? shard.pending : shard.bytes;
  return all;
}

Spec Captured::spec_of(std::size_t daemon) const {
  return spec_from_json(id_.name, shards_[daemon].spec);
}

Spec Captured::table_spec() const {
  return shards_.size() > 1 ? core::table_spec(spec_of(0)) : spec_of(0);
}

bool Captured::note(std::size_t daemon, const ObjectState& state) {
  if (daemon > 0 && !is_table()) return true;
  const Json::json_pointer table_id("/share/table");
  const bool fits =
      daemon == 0 || (state.spec.contains(table_id) &&
                      state.spec[table_id] == shards_[0].spec.value(table_id, Json()));
  const std::uint64_t before = shards_[daemon].cursor.incarnation;
  // An image is kept until another has been opened, in case each is replaced too soon.
  const bool stays_an_image =
      image_incarnation_ != 0 && !state.kind.empty() && state.spec.is_null();
  const bool is_other = before != 0 && before != state.cursor.incarnation && !stays_an_image;
  shards_[daemon] = state;
  if (fits && !is_other) return true;
  start_over();
  if (daemon == 0) shards_[0].cursor = state.cursor;
  return daemon == 0;
}

void Captured::write(FrameWriter& file, std::size_t daemon, Changes::Blocks blocks, bool goes_on) {
  if (blocks.empty() || !is_table()) return;
  Layer layer =
      file.write_layer([&] { write_blocks(file, table_spec(), spec_of(daemon), blocks); });
  layer.shard = static_cast<std::uint32_t>(daemon);
  if (goes_on && !layers_.empty() && layers_.back().is_followed_by(layer)) {
    layers_.back().end = layer.end;
  } else {
    layers_.push_back(layer);
  }
}

TablePtr Captured::open() const {
  try {
    // Writable, so that a row that is never still can be read under its lock.
    return open_table(link_->cluster,
                      {id_.name, id_.job, kTableObject, true, true, {}, link_->hold});
  } catch (const Error& error) {
    if (!is_for_want_of_it(error)) throw;
    return nullptr;
  }
}

// If the name has passed to another table meanwhile, the next answer says so.
void Captured::try_writing_whole(FrameWriter& file) {
  const Spec spec = spec_of(0);
  if (!layers_.empty() || spec.kind == MVD_KIND_KEYED || spec.locking != MVD_LOCKED) return;
  const TablePtr table = open();
  if (!table) return;
  layers_.push_back(file.write_layer([&] { write_whole_table(file, *table); }));
  for (ObjectState& shard : shards_) {
    shard.cursor = {shard.cursor.incarnation, shard.epoch};
    shard.pending = 0;
  }
}

void Captured::hold_image() {
  if (is_current()) return;
  Message lent;
  try {
    lent = link_->ask(control::Open{
        .name = id_.name, .owner = id_.job, .object = shards_[0].kind, .hold = link_->hold});
  } catch (const Error& error) {
    if (is_for_want_of_it(error)) return;
    throw;
  }
  start_over();
  image_ = std::make_shared<LentImage>(lent, link_->limit());
  image_description_ = {{"object", shards_[0].kind}};
  arrays_ =
      describe_image(image_description_, lent.body.at("facts"), image_->fetch(image_->bytes()));
  image_incarnation_ = lent.body.at("incarnation");
}

std::uint64_t Captured::sharded_table_id() const {
  return is_table() ? table_spec().share.table_id : 0;
}

bool Captured::is_open_shard() const {
  return is_table() && table_spec().share.shards > 1 && !shards_[0].is_sealed;
}

Json Captured::finish_table(FrameWriter& file, std::uint64_t stamp) {
  Spec spec = table_spec();
  spec.share.table_id ^= stamp;
  KeyHistory history;
  std::uint64_t keys = 0;
  std::uint64_t fingerprint = 0;
  for (const ObjectState& shard : shards_) {
    history.add(shard.history);
    keys += shard.keys;
    fingerprint += shard.fingerprint;
  }
  const auto has_waiting_keys = std::mem_fn(&Layer::has_waiting_keys);
  if (spec.admits() &&
      (fingerprint != waiting_fingerprint_ || std::ranges::none_of(layers_, has_waiting_keys))) {
    std::erase_if(layers_, has_waiting_keys);
    if (const TablePtr table = open(); table && table->spec().admit_after == spec.admit_after) {
      layers_.push_back(file.write_layer([&] { write_waiting_keys(file, *table); }));
      layers_.back().has_waiting_keys = true;
    }
  }
  spec.grows() ? static_cast<void>(spec.most_keys = keys) : make_room(spec, keys);
  Json description = {{"object", kTableObject}, {"spec", spec_to_json(spec)}};
  if (spec.kind == MVD_KIND_KEYED) description["history"] = history;
  if (spec.admits()) description["fingerprint"] = fingerprint;
  return description;
}

Json Captured::finish(FrameWriter& file, std::uint64_t stamp) {
  if (image_) layers_ = {file.write_layer([&] { write_array_frames(file, arrays_); })};
  if (!is_table()) shards_[0].cursor = {image_incarnation_};
  Json description = is_table() ? finish_table(file, stamp) : image_description_;
  description.update({{"job", id_.job}, {"layers", layers_}});
  description["cursors"] = Json::array();
  for (const ObjectState& shard : shards_) description["cursors"].push_back(shard.cursor);
  description.erase("lasting");
  if (is_lasting_) description["lasting"] = true;
  return description;
}

}  // namespace mvd::core
