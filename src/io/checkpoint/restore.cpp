#include <algorithm>
#include <set>

#include "base/text.h"
#include "cluster/lifecycle.h"
#include "io/checkpoint/checkpoint.h"
#include "io/checkpoint/table_reader.h"

namespace mvd::core {
namespace {

// Of the jobs whose objects are wanted, the one whose objects go to `job`.
std::string job_to_restore(const std::string& job, const std::set<std::string>& jobs,
                           const Manifest& manifest, const std::string& path) {
  if (jobs.empty() || jobs.contains(job)) return job;
  if (jobs.size() == 1) return *jobs.begin();
  if (jobs.contains(manifest.latest_job)) return manifest.latest_job;
  fail(MVD_INVALID,
       "{} has the objects of {} jobs, such as '{}', and none is '{}'; choose one by its id, or "
       "name the objects",
       path, jobs.size(), *jobs.begin(), job);
}

// The folder may also have other jobs' objects, which are not this one's to roll back.
const JobSave* save_to_restore(const Manifest& manifest, const CheckpointOptions& options) {
  if (!options.job || !options.names.empty() || manifest.saves.empty()) return nullptr;
  const auto own = std::ranges::find(manifest.saves, *options.job, &JobSave::job);
  return own != manifest.saves.end() ? &*own : &manifest.saves.back();
}

// Says for each entry whether it is wanted, and gives it its new name and owner.
std::vector<bool> choose_targets(Manifest& manifest, const CheckpointOptions& options,
                                 const std::string& path) {
  const std::map<std::string, std::string> names = options.by_saved_name();
  std::map<std::string, std::string> missing = names;
  std::set<std::string> jobs;
  std::vector<bool> wanted;
  const JobSave* const save = save_to_restore(manifest, options);
  for (ManifestEntry& entry : manifest.entries) {
    wanted.push_back(save != nullptr ? save->names.contains(entry.id.name)
                                     : names.empty() || names.contains(entry.id.name));
    missing.erase(entry.id.name);
    if (names.contains(entry.id.name)) entry.id.name = names.at(entry.id.name);
    if (wanted.back() && !entry.id.job.empty()) jobs.insert(entry.id.job);
  }
  if (!missing.empty())
    fail(MVD_NOT_FOUND, "{} has no object {}", path,
         shown_text(missing.begin()->first, kMaxNameBytes));
  if (!options.job) return wanted;
  const std::string chosen = job_to_restore(*options.job, jobs, manifest, path);
  for (std::size_t place = 0; place < wanted.size(); ++place) {
    std::string& owner = manifest.entries[place].id.job;
    if (owner.empty()) continue;
    if (owner != chosen) wanted[place] = false;
    owner = *options.job;
  }
  return wanted;
}

// The bytes of the table's planes are in the file, so a file far smaller is refused before the
// daemon reserves them. A keyed table may be empty.
void check_plausible(const StoredCheckpoint& stored, const ManifestEntry& target) {
  for (const Layer& layer : target.layers) static_cast<void>(stored.piece_of(layer));
  const std::uint64_t least = target.image || target.spec.kind == MVD_KIND_KEYED
                                  ? 0
                                  : target.spec.rows * Layout(target.spec).stride;
  if (least > target.stored_bytes()) {
    fail(MVD_BAD_FILE, "{}: the checkpoint is damaged: table '{}' lacks rows",
         stored.head().path().string(), target.id.name);
  }
}

Drafted read_object(const DaemonLink& link, const StoredCheckpoint& stored,
                    const ManifestEntry& target, const FrameReader::Options& options) {
  Drafted object{{.name = target.id.name,
                  .replace = true,
                  .restored_to = target.id.job,
                  .lasting = target.description.contains("lasting")},
                 true};
  control::Draft request{.to = object.to, .object = target.kind};
  if (!target.image) {
    object.table = draft_table(link.cluster, target.spec, request);
    read_table(stored, target, *object.table.table, options);
    return object;
  }
  request.bytes = target.bytes;
  request.facts = target.image->facts();
  Message& lent = object.lent_image = link.ask(request, target.bytes);
  Mapping draft(std::exchange(lent.descriptors, {}).at(0).get(), target.bytes, true);
  FrameReader file = stored.read(target.layers.front(), options);
  target.image->read(file, {draft.data(), target.bytes});
  upload(lent, draft, 0, target.bytes, link.limit());
  if (!lent.remote) object.image = std::move(draft);
  return object;
}

}  // namespace

std::vector<Checkpointed> restore(const DaemonLink& link, const std::filesystem::path& folder,
                                  const CheckpointOptions& options) {
  StoredCheckpoint stored(folder);
  Manifest& manifest = stored.manifest();
  const std::vector<bool> wanted = choose_targets(manifest, options, stored.head().path());
  std::vector<const ManifestEntry*> targets;
  std::uint64_t all_bytes = 0;
  std::uint64_t stored_bytes = 0;
  for (std::size_t place = 0; place < wanted.size(); ++place) {
    if (!wanted[place]) continue;
    const ManifestEntry& target = *targets.emplace_back(&manifest.entries[place]);
    check_plausible(stored, target);
    all_bytes = std::min(all_bytes + target.bytes, 2 * kMaxTableBytes);
    stored_bytes += target.stored_bytes();
  }
  link.ask(control::Room{all_bytes});

  Transaction drafts;
  const FrameReader::Options reading = {counting_towards(stored_bytes, options.progress),
                                        options.threads};
  std::vector<Checkpointed> restored;
  for (const ManifestEntry* const target : targets) {
    drafts.add(read_object(link, stored, *target, reading));
    restored.push_back(target->id);
  }
  if (options.progress) options.progress(1);
  drafts.commit(link, all_bytes);
  return restored;
}

}  // namespace mvd::core
