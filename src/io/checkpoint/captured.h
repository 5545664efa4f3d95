#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "cluster/changes.h"
#include "io/checkpoint/manifest.h"

namespace mvd::core {

// What a save has of one name: layers, and for each daemon how far they go.
class Captured {
 public:
  Captured(const DaemonLink& link, Checkpointed id, bool is_lasting)
      : link_(&link),
        id_(std::move(id)),
        is_lasting_(is_lasting),
        shards_(link.cluster.peers().size()) {}

  // Goes on from an earlier save, if the daemons turn out to have the same object still.
  void build_on(const ManifestEntry& earlier);
  void start_over();
  // Whether its layers have become too many, or too large beside a whole copy.
  [[nodiscard]] bool is_worth_starting_over() const;

  [[nodiscard]] const Checkpointed& id() const { return id_; }
  [[nodiscard]] bool exists() const { return !shards_[0].kind.empty(); }
  [[nodiscard]] bool is_table() const { return shards_[0].kind == kTableObject; }
  [[nodiscard]] const std::vector<Layer>& layers() const { return layers_; }
  // About what a whole copy takes, and what is left to write.
  [[nodiscard]] std::uint64_t bytes() const;
  [[nodiscard]] std::uint64_t pending() const;

  [[nodiscard]] control::Changes::Wanted wanted_from(std::size_t daemon) const {
    return {id_.name, id_.job, shards_[daemon].cursor};
  }
  // False if it does not go with what the daemons before that one have said; then all must be asked
  // again.
  bool note(std::size_t daemon, const ObjectState& state);
  // Those that came with the state. `goes_on` says that they are of the same pass as the last.
  void write(FrameWriter& file, std::size_t daemon, Changes::Blocks blocks, bool goes_on);
  // Straight from the table, which is faster. It does nothing unless that is locked, has no keys,
  // and has just been surveyed and started over.
  void try_writing_whole(FrameWriter& file);

  // An image never changes, so it is only held until the instant has confirmed it.
  void hold_image();
  [[nodiscard]] bool has_contents() const {
    return !exists() || is_table() || image_incarnation_ != 0;
  }
  [[nodiscard]] bool is_current() const {
    return !exists() || is_table() || image_incarnation_ == shards_[0].cursor.incarnation;
  }

  // 0 unless it is one shard of a table.
  [[nodiscard]] std::uint64_t sharded_table_id() const;
  // Whether it is, and may yet be written to under that id.
  [[nodiscard]] bool is_open_shard() const;
  // After the instant. Returns its entry for the manifest, but for its name. A shard that is saved
  // with a `stamp` other than 0 goes only with those that have the same.
  Json finish(FrameWriter& file, std::uint64_t stamp);

 private:
  [[nodiscard]] Spec spec_of(std::size_t daemon) const;
  [[nodiscard]] Spec table_spec() const;
  // Null if it has been removed or replaced by another kind.
  [[nodiscard]] TablePtr open() const;
  Json finish_table(FrameWriter& file, std::uint64_t stamp);

  const DaemonLink* link_;
  Checkpointed id_;
  bool is_lasting_;
  std::vector<ObjectState> shards_;
  std::vector<Layer> layers_;
  std::uint64_t waiting_fingerprint_ = 0;  // of the table, when its waiting keys were last written

  std::uint64_t image_incarnation_ = 0;
  Json image_description_;
  std::shared_ptr<LentImage> image_;  // null if the layers have it
  Payload arrays_;
};

}  // namespace mvd::core
