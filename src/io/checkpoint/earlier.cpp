#include "io/checkpoint/earlier.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace mvd::core {
namespace {

// Whether the id is one that mvd or a launcher gave to a single run of a job with no name.
bool is_of_one_run(const std::string& job) {
  constexpr std::array kPrefixes = {"solo-", "torchrun-", "ompi-", "pmi-", "slurm-"};
  // A user may well call a job run-2.
  if (job.starts_with("run-")) return is_random_token(job.substr(job.find('-') + 1));
  return std::ranges::any_of(kPrefixes, [&](const char* start) { return job.starts_with(start); });
}

// The id under which the checkpoint has the objects of an earlier run of `job`.
std::string earlier_id_of(const std::string& job, const Manifest& manifest,
                          const std::set<std::string>& running_jobs) {
  if (!is_of_one_run(job)) return job;
  std::set<std::string> ended;
  for (const ManifestEntry& entry : manifest.entries) {
    if (entry.id.job == job) return job;
    if (is_of_one_run(entry.id.job) && !running_jobs.contains(entry.id.job))
      ended.insert(entry.id.job);
  }
  if (ended.contains(manifest.latest_job)) return manifest.latest_job;
  return ended.size() == 1 ? *ended.begin() : job;
}

void explaining_refusal(const auto& read) {
  try {
    read();
  } catch (const Error& error) {
    if (error.status() != MVD_BAD_FILE && error.status() != MVD_MISMATCH) throw;
    fail(error.status(),
         "{}. Nothing was saved, since its other objects cannot be kept; save into another "
         "folder, or move that file away",
         error.what());
  }
}

}  // namespace

void EarlierCheckpoint::open(const std::filesystem::path& folder) {
  if (std::error_code fault; !std::filesystem::exists(folder / kCheckpointFile, fault) && !fault)
    return;
  explaining_refusal([&] { manifest_ = std::move(stored_.emplace(folder).manifest()); });
  for (const ManifestEntry& entry : manifest_.entries)
    places_.emplace(std::pair(entry.id.name, entry.id.job), places_.size());
}

EarlierCheckpoint::EarlierCheckpoint(const std::filesystem::path& folder, const PartialSave& save) {
  open(folder);
  if (stored_) choose(save);
  note_save(save);
}

void EarlierCheckpoint::note_save(const PartialSave& save) {
  std::vector<JobSave>& saves = manifest_.saves;
  const auto has_ended = [&](const JobSave& each) { return !save.running_jobs.contains(each.job); };
  if (!save.has_names) {
    // No later job can have the id of an ended run.
    std::erase_if(saves, [&](const JobSave& each) {
      return each.job == save.job || (is_of_one_run(each.job) && has_ended(each));
    });
    saves.push_back({save.job.value_or(""), {}});
  }
  auto own = std::ranges::find(saves, save.job.value_or(""), &JobSave::job);
  if (own == saves.end() && !saves.empty() && has_ended(saves.back())) own = std::prev(saves.end());
  if (own == saves.end()) return;
  for (const Checkpointed& object : save.objects) own->names.insert(object.name);
}

EarlierCheckpoint::EarlierCheckpoint(const std::filesystem::path& folder,
                                     const std::vector<Checkpointed>& wanted) {
  try {
    open(folder);
  } catch (const Error&) {
    if (!wanted.empty()) throw;
  }
  if (wanted.empty()) {
    manifest_.latest_job.clear();
    manifest_.saves.clear();
  }
  for (std::size_t place = 0; place < manifest_.entries.size(); ++place) {
    if (std::ranges::count(wanted, manifest_.entries[place].id) > 0) kept_.push_back(place);
  }
}

void EarlierCheckpoint::choose(const PartialSave& save) {
  std::set<std::pair<std::string, std::string>> saved;
  std::set<std::string> owners;
  for (const auto& [name, job] : save.objects) {
    saved.emplace(name, job);
    if (!job.empty()) owners.insert(job);
  }
  const std::string saver = save.job.value_or(owners.size() == 1 ? *owners.begin() : "");
  const std::string earlier_id = earlier_id_of(saver, manifest_, save.running_jobs);
  bool has_other_jobs = false;
  for (std::size_t place = 0; place < manifest_.entries.size(); ++place) {
    ManifestEntry& entry = manifest_.entries[place];
    const auto& [name, job] = entry.id;
    if (saved.contains({name, job})) continue;
    if (!saver.empty() && job == earlier_id) {
      // Once restored, the job's object would hide the daemon's newer one of that name.
      if (saved.contains({name, saver}) || saved.contains({name, ""})) continue;
      if (!owners.empty()) entry.description["job"] = saver;
    } else {
      has_other_jobs |= !job.empty();
    }
    kept_.push_back(place);
  }
  if (!owners.empty()) manifest_.latest_job = has_other_jobs ? saver : "";
}

std::vector<const ManifestEntry*> EarlierCheckpoint::kept() const {
  std::vector<const ManifestEntry*> entries;
  entries.reserve(kept_.size());
  for (const std::size_t place : kept_) entries.push_back(&manifest_.entries[place]);
  return entries;
}

const ManifestEntry* EarlierCheckpoint::find_sound(const Checkpointed& id) const {
  const auto found = places_.find({id.name, id.job});
  if (found == places_.end()) return nullptr;
  const ManifestEntry& entry = manifest_.entries[found->second];
  const auto is_sound = [&](const Layer& layer) { return stored_->is_sound(layer); };
  return std::ranges::all_of(entry.layers, is_sound) ? &entry : nullptr;
}

bool EarlierCheckpoint::link(const Layer& layer, const std::filesystem::path& folder) const {
  namespace fs = std::filesystem;
  const fs::path name = folder / Piece::name_for(layer.piece);
  if (stored_->piece_of(layer).path() == name) return true;
  std::error_code fault;
  const fs::path piece = fs::canonical(stored_->piece_of(layer).path(), fault);
  if (fault) return false;
  if (fs::equivalent(piece, name, fault)) return true;
  fs::remove(name, fault);
  fs::create_hard_link(piece, name, fault);
  return !fault;
}

std::vector<Layer> EarlierCheckpoint::copy_to(FrameWriter& file, const ManifestEntry& entry) const {
  std::vector<Layer> layers = entry.layers;
  for (Layer& layer : layers) {
    const auto copy_frames = [&] {
      FrameReader frames = stored_->read(layer);
      while (const std::uint64_t count = frames.begin()) {
        file.write(count, frames.bytes(),
                   [&](std::byte* payload) { frames.read({std::span(payload, frames.bytes())}); });
      }
    };
    explaining_refusal([&] {
      const Layer copy = file.write_layer(copy_frames);
      layer = {copy.piece, copy.begin, copy.end, layer.shard, layer.has_waiting_keys};
    });
  }
  return layers;
}

}  // namespace mvd::core
