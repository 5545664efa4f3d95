#include <algorithm>
#include <set>

#include "base/scope_exit.h"
#include "base/text.h"
#include "cluster/hold.h"
#include "cluster/lifecycle.h"
#include "io/checkpoint/capture.h"
#include "io/checkpoint/earlier.h"
#include "io/checkpoint/folder_lock.h"

namespace mvd::core {
namespace {

// Whether the job of the options has created or opened the object of a report's entry.
bool is_used_by_job(const Json& entry, const CheckpointOptions& options) {
  return options.job && (entry.value("used", false) || entry.at("job") == *options.job ||
                         options.known_used.contains(entry.at("name")));
}

// False if it has been removed since. Throws if a shard is missing.
bool has_all_shards(const DaemonLink& link, const Json& entry) {
  if (!entry.contains("spec") ||
      (link.cluster.peers().size() == 1 && !entry.at("spec").contains("share")))
    return true;
  try {
    return open_table(link.cluster, {entry.at("name"), entry.at("job").get<std::string>()}) !=
           nullptr;
  } catch (const Error& error) {
    if (error.status() != MVD_NOT_FOUND) throw;
    return false;
  }
}

std::vector<Captured> choose_objects(const DaemonLink& link, const Json& report,
                                     const CheckpointOptions& options) {
  const Json& objects = report.at("objects");
  const std::set<std::string> names(options.names.begin(), options.names.end());
  const auto is_used = [&](const Json& entry) { return is_used_by_job(entry, options); };
  // All that a job's own daemon has is the job's, whichever of its processes made it.
  const bool takes_only_used = options.only_used && report.at("job").is_null() && names.empty() &&
                               std::ranges::any_of(objects, is_used);
  std::vector<Captured> chosen;
  for (const Json& entry : objects) {
    const Checkpointed id{entry.at("name"), entry.at("job")};
    if (!id.job.empty() && id.job != options.job.value_or(id.job)) continue;
    if (!names.empty() && !names.contains(id.name)) continue;
    if (takes_only_used && !is_used(entry)) continue;
    if (std::ranges::count(options.unreadable, id) > 0 || !has_all_shards(link, entry)) continue;
    chosen.emplace_back(link, id, entry.contains("lasting"));
  }
  return chosen;
}

// As the folder has them. Throws if one that was asked for is not among them.
std::vector<Checkpointed> checked_ids(std::span<const Captured> objects,
                                      const CheckpointOptions& options) {
  std::set<std::string> missing(options.names.begin(), options.names.end());
  std::vector<Checkpointed> ids;
  for (const Captured& object : objects) {
    missing.erase(object.id().name);
    ids.push_back({options.saved_name(object.id().name), object.id().job});
  }
  if (!missing.empty()) fail(MVD_NOT_FOUND, "there is no object '{}'", *missing.begin());
  if (ids.empty() && !options.is_daemons_own) fail(MVD_NOT_FOUND, "there is no object to save");
  return ids;
}

std::set<std::string> running_jobs(const Json& report) {
  std::set<std::string> jobs;
  for (const Json& worker : report.at("workers")) jobs.insert(worker.at("job").get<std::string>());
  return jobs;
}

// Which of the earlier pieces a save goes on using.
class Reuse {
 public:
  // It has objects start over until the folder will hold no more than twice what they take.
  Reuse(const EarlierCheckpoint& earlier, std::span<Captured> objects,
        const std::filesystem::path& folder)
      : earlier_(earlier) {
    std::uint64_t whole = 0;
    std::uint64_t stored = 0;
    for (Captured& object : objects) {
      if (object.is_worth_starting_over()) object.start_over();
      whole += object.bytes();
      stored += object.pending() + take(object.layers());
    }
    for (const ManifestEntry* const entry : earlier.kept()) {
      whole += entry->stored_bytes();
      stored +=
          earlier.find_sound(entry->id) != nullptr ? take(entry->layers) : entry->stored_bytes();
    }
    const auto link = [&](const auto& piece) { return earlier.link(piece.second, folder); };
    if (stored > 2 * whole + kSlack || pieces_.size() > kMostPieces ||
        !std::ranges::all_of(pieces_, link)) {
      pieces_.clear();
      for (Captured& object : objects) object.start_over();
    }
    if (!pieces_.empty()) sync_folder_of(folder / kCheckpointFile);
  }

  [[nodiscard]] bool has(const ManifestEntry& kept) const {
    return !pieces_.empty() && earlier_.find_sound(kept.id) != nullptr;
  }

 private:
  static constexpr std::uint64_t kSlack = 64 << 10;  // for manifests and the heads of frames
  static constexpr std::size_t kMostPieces = 200;    // that a restore has open

  // Returns the size of the pieces that are new among them.
  std::uint64_t take(std::span<const Layer> layers) {
    std::uint64_t bytes = 0;
    for (const Layer& layer : layers)
      bytes += pieces_.emplace(layer.piece, layer).second ? earlier_.bytes_of(layer) : 0;
    return bytes;
  }

  const EarlierCheckpoint& earlier_;
  std::map<std::uint64_t, Layer> pieces_;
};

// Those of the checkpoint before, or that were linked for a save which then failed.
void remove_unused_pieces(const std::filesystem::path& folder) {
  std::set<std::uint64_t> used;
  try {
    const StoredCheckpoint stored(folder);
    for (const ManifestEntry& entry : stored.manifest().entries) {
      for (const Layer& layer : entry.layers) used.insert(layer.piece);
    }
    used.erase(stored.head().id());
  } catch (const std::exception& error) {
    if (status_of(error) != MVD_NOT_FOUND) return;  // nobody knows which it needs
  }
  remove_pieces(folder, used);
}

// The other shards of a table move on, so one that is saved keeps its id only if it is sealed. A
// follower's shards have no common instant to lose.
std::uint64_t stamp_for(const DaemonLink& link, std::span<const Captured> objects,
                        const CommonSave* common) {
  const bool are_sealed = std::ranges::none_of(objects, &Captured::is_open_shard);
  if (common == nullptr) {
    if (are_sealed || !link.hold.empty()) return 0;
    fail(MVD_STALE, "a sharded table was opened during the save");
  }
  std::uint64_t tables = 0;
  for (const Captured& object : objects) tables += object.sharded_table_id();
  if (!common->agree(tables | 1)) fail(MVD_STALE, "the daemons did not have the same tables");
  return common->agree(are_sealed ? 1 : 0) ? 0 : common->cut;
}

void write_checkpoint(const DaemonLink& link, const std::filesystem::path& folder,
                      const CheckpointOptions& options, EarlierCheckpoint& earlier,
                      std::vector<Captured>& objects) {
  const auto earlier_entry = [&](const Captured& object) {
    return earlier.find_sound({options.saved_name(object.id().name), object.id().job});
  };
  for (Captured& object : objects) {
    if (const ManifestEntry* const entry = earlier_entry(object)) object.build_on(*entry);
  }
  const SaveNotice notice;
  Capture capture(link, options, objects,
                  options.is_daemons_own ? std::nullopt : std::optional(notice.id()));
  capture.survey();
  const Reuse reuse(earlier, objects, folder);
  std::uint64_t planned = 1;
  for (const Captured& object : objects) planned += object.pending();
  for (const ManifestEntry* const entry : earlier.kept())
    planned += reuse.has(*entry) ? 0 : entry->stored_bytes();
  FrameWriter file(folder / kCheckpointFile, options.threads, [&](std::uint64_t bytes) {
    options.progress(
        std::min(static_cast<double>(bytes) / static_cast<double>(planned), kMostDone));
    capture.hold_writers_if_behind();
  });

  // The kept objects come first, so that damage to them shows before the rest of the work.
  Json descriptions = Json::array();
  for (const ManifestEntry* const entry : earlier.kept()) {
    descriptions.emplace_back(entry->description)["layers"] =
        reuse.has(*entry) ? entry->layers : earlier.copy_to(file, *entry);
  }
  capture.write(file);
  // A job's save keeps what it does not take, also if that has gone only just now.
  for (const Captured& object : objects) {
    if (const ManifestEntry* const entry = earlier_entry(object);
        entry != nullptr && options.job && !object.exists())
      descriptions.emplace_back(entry->description)["layers"] = earlier.copy_to(file, *entry);
  }
  std::erase_if(objects, [](const Captured& object) { return !object.exists(); });
  checked_ids(objects, options);
  const std::uint64_t stamp = stamp_for(link, objects, options.common);
  for (Captured& object : objects) {
    descriptions.emplace_back(object.finish(file, stamp))["name"] =
        options.saved_name(object.id().name);
  }
  file.finish(manifest_text(std::move(descriptions), earlier.manifest()));
  earlier.close();
  options.progress(1);
  if (options.common != nullptr) options.common->agree(1);  // so that all commit at about once
  file.commit();
  if (!options.is_daemons_own) notice.confirm(link);
}

}  // namespace

std::map<std::string, std::string> CheckpointOptions::by_saved_name() const {
  std::map<std::string, std::string> all;
  for (const std::string& name : names) {
    if (all.emplace(saved_name(name), name).first->second != name)
      fail(MVD_INVALID, "two objects would have the saved name '{}'", saved_name(name));
  }
  return all;
}

std::vector<Checkpointed> checkpoint(const DaemonLink& given, const std::filesystem::path& folder,
                                     const CheckpointOptions& options) {
  for (const auto& [saved, name] : options.by_saved_name()) {
    check_name("name", name);
    check_name("saved name", saved);
  }
  const Hold hold(given.cluster);
  DaemonLink link = given;
  link.hold = hold.id();
  const Json state =
      link.ask(control::Report{.used_by = options.only_used ? options.job.value_or("") : ""}).body;
  std::vector<Captured> objects = choose_objects(link, state, options);
  const std::vector<Checkpointed> ids = checked_ids(objects, options);
  check_not_state_folder(folder);
  make_folders(folder);
  // A save of everything takes its turn too, or a partial one could bring back what it replaced.
  std::optional<FolderLock> turn;
  if (!options.is_daemons_own) turn.emplace(folder, link.limit());
  const ScopeExit tidy([&] { remove_unused_pieces(folder); });
  CheckpointOptions watched = options;
  watched.progress = [&, most = 0.0](double done) mutable {
    if (turn) turn->show_progress();
    if (options.progress) options.progress(most = std::max(most, done));
  };
  const std::filesystem::path& before =
      options.earlier_folder.empty() ? folder : options.earlier_folder;
  EarlierCheckpoint earlier =
      options.names.empty() && !options.job
          ? EarlierCheckpoint(before, options.unreadable)
          : EarlierCheckpoint(before,
                              {ids, options.job, running_jobs(state), !options.names.empty()});
  write_checkpoint(link, folder, watched, earlier, objects);
  return checked_ids(objects, options);
}

}  // namespace mvd::core
