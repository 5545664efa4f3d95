#include <algorithm>
#include <deque>

#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/images.h"
#include "checkpoint/tables.h"
#include "cluster/lifecycle.h"
#include "wire/attach.h"

namespace mvd::core {
namespace {

// An object, mapped. It stays so even if it is removed meanwhile.
struct Source {
  Source(const DaemonLink& link, const Checkpointed& id, const std::string& kind)
      : description{{"name", id.name}, {"job", id.job}, {"object", kind}} {
    if (kind == kTableObject && link.cluster != nullptr) {
      sharded = open_sharded(*link.cluster, id.name, MVD_ACCESS_PINNED, {{"owner", id.job}});
      Spec spec = sharded->spec();
      if (sharded->is_keyed()) keys = sharded->sorted_keys();
      spec.rows = std::max(spec.rows, keys.size());  // each shard has some room to spare
      description["spec"] = spec_to_json(spec);
      bytes = sharded->layout().segment_bytes;
      return;
    }
    // Writable, so that a row that is never still can be read under its lock.
    const Message lent = link.ask({{"op", "open"},
                                   {"name", id.name},
                                   {"owner", id.job},
                                   {"object", kind},
                                   {"writable", true}},
                                  link.caller.limit);
    bytes = lent.body.at("bytes");
    if (kind == kTableObject) {
      table = attach_table(id.name, lent, true, Pinning::kPinned);
      description["spec"] = spec_to_json(table->spec());
    } else {
      image.emplace(lent, link.caller.limit);
      arrays = describe_image(description, lent.body.at("facts"), image->fetch(image->bytes()));
    }
  }

  Json description;
  std::uint64_t bytes = 0;
  std::shared_ptr<const Shard> table;
  ShardedTablePtr sharded;
  std::vector<std::uint64_t> keys;
  std::optional<LentImage> image;
  Payload arrays;
};

// Returns those that were opened.
std::vector<Checkpointed> open_sources(const DaemonLink& link, const CheckpointOptions& options,
                                       std::deque<Source>& sources) {
  for (const std::string& name : options.names) check_name("name", name);
  std::vector<Checkpointed> opened;
  const Message report = link.ask({{"op", "report"}}, link.caller.limit);
  for (const Json& entry : report.body.at("objects")) {
    const Checkpointed id{entry.at("name"), entry.at("job")};
    if (!id.job.empty() && id.job != options.job.value_or(id.job)) continue;
    if (!options.names.empty() && std::ranges::count(options.names, id.name) == 0) continue;
    try {
      const Source& source = sources.emplace_back(link, id, entry.at("object"));
      if (source.table && !options.is_daemons_own) check_share(id.name, source.table->spec(), 0, 1);
      opened.push_back(id);
    } catch (const Error& error) {
      if (error.status() != MVD_NOT_FOUND) throw;  // else it was removed just now
    }
  }
  for (const std::string& name : options.names) {
    if (std::ranges::count(opened, name, &Checkpointed::name) == 0)
      fail(MVD_NOT_FOUND, "there is no object '{}'", name);
  }
  return opened;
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
  std::deque<Source> sources;
  std::vector<Checkpointed> opened = open_sources(link, options, sources);
  if (opened.empty() && !options.is_daemons_own) fail(MVD_NOT_FOUND, "there is no object to save");
  check_not_state_folder(folder);
  make_folders(folder);
  FrameWriter file(folder / kCheckpointFile, options.threads);

  Json manifest = {{"objects", Json::array()}};
  double all_bytes = 0;
  for (const Source& source : sources) {
    manifest["objects"].push_back(source.description);
    all_bytes += static_cast<double>(source.bytes);
  }
  std::string text = manifest.dump();
  if (text.size() > kMaxFileHeaderBytes)
    fail(MVD_LIMIT, "the objects' descriptions are past the limit of {}",
         rounded_size(kMaxFileHeaderBytes));
  file.write(text.size(), {std::as_writable_bytes(std::span(text))});

  const auto report = [&](double done) {
    if (options.progress) options.progress(done);
  };
  double done = 0;
  for (const Source& source : sources) {
    const double share = static_cast<double>(source.bytes) / all_bytes;
    const auto wrote = [&](double part) { report(std::min(done + share * part, kMostDone)); };
    source.sharded ? write_table_frames(file, *source.sharded, source.keys, wrote)
    : source.table ? write_table_frames(file, *source.table, link.caller, wrote)
                   : write_array_frames(file, source.arrays, wrote);
    done += share;
  }
  file.finish();
  report(1);
  file.commit();
  return opened;
}

}  // namespace mvd::core
