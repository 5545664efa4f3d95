#include <algorithm>
#include <deque>
#include <set>

#include "base/text.h"
#include "cluster/lifecycle.h"
#include "io/checkpoint/checkpoint.h"
#include "io/checkpoint/earlier.h"
#include "io/checkpoint/folder_lock.h"
#include "io/checkpoint/images.h"
#include "io/checkpoint/manifest.h"
#include "io/checkpoint/tables.h"
#include "protocol/spec_json.h"

namespace mvd::core {
namespace {

// An object, opened. It stays so even if it is removed meanwhile.
struct Source {
  Source(const DaemonLink& link, const Checkpointed& id, const std::string& kind,
         const std::optional<std::string>& save)
      : description{{"name", id.name}, {"job", id.job}, {"object", kind}} {
    // Writable, so that a row that is never still can be read under its lock.
    const control::Open request{id.name, id.job, kind, true, true, save};
    if (kind == kTableObject) {
      table = open_table(link.cluster, request);
      Spec spec = table->spec();
      if (table->is_keyed()) {
        keys = table->keys();
        description["history"] = history_to_json(table->history());
      }
      std::uint64_t& room = spec.grows() ? spec.most_keys : spec.rows;
      room = std::max(spec.rows, keys.size());  // shards have some to spare
      description["spec"] = spec_to_json(spec);
      bytes = Layout(spec).bytes_for({std::min(room, Layout(spec).rows)});
      return;
    }
    const Message lent = link.ask(request);
    bytes = lent.body.at("bytes");
    image.emplace(lent, link.limit());
    arrays = describe_image(description, lent.body.at("facts"), image->fetch(image->bytes()));
  }

  Json description;
  std::uint64_t bytes = 0;
  TablePtr table;
  KeyList keys;
  std::optional<LentImage> image;
  Payload arrays;
};

// Whether the job of the options has created or opened the object of a report's entry.
bool is_used_by_job(const Json& entry, const CheckpointOptions& options) {
  return options.job && (entry.value("used", false) || entry.at("job") == *options.job ||
                         options.known_used.contains(entry.at("name")));
}

// Returns those of the objects in the daemon's report that were opened.
std::vector<Checkpointed> open_sources(const DaemonLink& link, const Json& report,
                                       const CheckpointOptions& options,
                                       const std::optional<std::string>& save,
                                       std::deque<Source>& sources) {
  const Json& objects = report.at("objects");
  const std::set<std::string> names(options.names.begin(), options.names.end());
  const auto is_used = [&](const Json& entry) { return is_used_by_job(entry, options); };
  // All that a job's own daemon has is the job's, whichever of its processes made it.
  const bool takes_only_used = options.only_used && report.at("job").is_null() && names.empty() &&
                               std::ranges::any_of(objects, is_used);
  std::set<std::string> missing = names;
  std::vector<Checkpointed> opened;
  for (const Json& entry : objects) {
    const Checkpointed id{entry.at("name"), entry.at("job")};
    if (!id.job.empty() && id.job != options.job.value_or(id.job)) continue;
    if (!names.empty() && !names.contains(id.name)) continue;
    if (takes_only_used && !is_used(entry)) continue;
    if (std::ranges::count(options.unreadable, id) > 0) continue;
    try {
      Source& source = sources.emplace_back(link, id, entry.at("object"), save);
      if (entry.contains("lasting")) source.description["lasting"] = true;
      opened.push_back(id);
      missing.erase(id.name);
    } catch (const Error& error) {
      if (error.status() != MVD_NOT_FOUND) throw;  // else it was removed just now
    }
  }
  if (!missing.empty()) fail(MVD_NOT_FOUND, "there is no object '{}'", *missing.begin());
  return opened;
}

std::set<std::string> running_jobs(const Json& report) {
  std::set<std::string> jobs;
  for (const Json& worker : report.at("workers")) jobs.insert(worker.at("job").get<std::string>());
  return jobs;
}

// The kept objects come first, so that damage to them shows before the rest of the work.
void write_objects(FrameWriter& file, EarlierCheckpoint& earlier, const std::deque<Source>& sources,
                   const Progress& report) {
  Json descriptions = earlier.descriptions();
  auto all_bytes = static_cast<double>(earlier.bytes());
  for (const Source& source : sources) {
    descriptions.push_back(source.description);
    all_bytes += static_cast<double>(source.bytes);
  }
  write_manifest(file, std::move(descriptions), earlier.manifest());

  double bytes_before = 0;
  auto bytes = static_cast<double>(earlier.bytes());
  const auto wrote = [&](double part) {
    report(std::min((bytes_before + bytes * part) / all_bytes, kMostDone));
  };
  earlier.copy_to(file, wrote);
  for (const Source& source : sources) {
    bytes_before += std::exchange(bytes, static_cast<double>(source.bytes));
    source.table ? write_table_frames(file, *source.table, source.keys, wrote)
                 : write_array_frames(file, source.arrays, wrote);
  }
}

}  // namespace

void check_not_state_folder(const std::filesystem::path& folder) {
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename();
    if (name.size() >= 6 && name.find_first_not_of("0123456789") == std::string::npos &&
        std::filesystem::exists(entry.path() / kCheckpointFile, absent)) {
      fail(MVD_INVALID, "{} is a state folder, whose checkpoints are folders such as {}",
           folder.string(), entry.path().string());
    }
  }
}

std::vector<Checkpointed> checkpoint(const DaemonLink& link, const std::filesystem::path& folder,
                                     const CheckpointOptions& options) {
  for (const std::string& name : options.names) check_name("name", name);
  const Json state =
      link.ask(control::Report{.used_by = options.only_used ? options.job.value_or("") : ""}).body;
  std::deque<Source> sources;
  const SaveNotice notice;
  std::vector<Checkpointed> opened =
      open_sources(link, state, options,
                   options.is_daemons_own ? std::nullopt : std::optional(notice.id()), sources);
  if (opened.empty() && !options.is_daemons_own) fail(MVD_NOT_FOUND, "there is no object to save");
  check_not_state_folder(folder);
  make_folders(folder);
  // A save of everything takes its turn too, or a partial one could bring back what it replaced.
  std::optional<FolderLock> turn;
  if (!options.is_daemons_own) turn.emplace(folder, link.limit());
  const auto report = [&](double done) {
    if (turn) turn->show_progress();
    if (options.progress) options.progress(done);
  };
  const std::filesystem::path path = folder / kCheckpointFile;
  EarlierCheckpoint earlier =
      options.names.empty() && !options.job
          ? EarlierCheckpoint(options.earlier_folder / kCheckpointFile, options.unreadable)
          : EarlierCheckpoint(path,
                              {opened, options.job, running_jobs(state), !options.names.empty()});
  FrameWriter file(path, options.threads);
  write_objects(file, earlier, sources, report);
  file.finish();
  report(1);
  file.commit();
  if (!options.is_daemons_own) notice.confirm(link);
  return opened;
}

}  // namespace mvd::core
