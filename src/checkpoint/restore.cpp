#include <algorithm>
#include <list>
#include <set>

#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/images.h"
#include "checkpoint/tables.h"
#include "cluster/lifecycle.h"
#include "wire/spec_json.h"

namespace mvd::core {
namespace {

// An object of the manifest.
struct Target {
  explicit Target(const Json& description)
      : id{description.at("name"), description.at("job")}, kind(description.at("object")) {
    check_name("name", id.name);
    if (!id.job.empty()) check_name("job id", id.job);
    if (kind != kTableObject) {
      image.emplace(description);
      bytes = image->bytes();
      return;
    }
    spec = spec_from_json(id.name, description.at("spec"));
    if ((spec.lifetime == MVD_LIFETIME_JOB) == id.job.empty())
      fail(MVD_INVALID, "a table's lifetime does not go with its job");
    bytes = Layout(spec).segment_bytes;
  }

  Checkpointed id;
  std::string kind;
  Spec spec{};
  std::optional<ImagePlan> image;
  std::uint64_t bytes;
  bool is_wanted = true;
};

std::vector<Target> read_manifest(FrameReader& file) {
  if (file.begin() == 0 || file.bytes() > kMaxFileHeaderBytes)
    file.reject("it has no list of objects");
  std::string text(file.bytes(), '\0');
  file.read({std::as_writable_bytes(std::span(text))});
  std::vector<Target> targets;
  std::set<std::pair<std::string, std::string>> names;
  try {
    constexpr int kDeepest = 8;
    const Json manifest =
        Json::parse(text, [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
          if (depth > kDeepest) fail(MVD_INVALID, "its list of objects is nested too deeply");
          return true;
        });
    for (const Json& description : manifest.at("objects")) {
      const Checkpointed& id = targets.emplace_back(description).id;
      if (!names.emplace(id.name, id.job).second) fail(MVD_INVALID, "it has '{}' twice", id.name);
    }
  } catch (const Json::exception& error) {
    file.reject("its list of objects is malformed: " + shown_text(error.what(), 200));
  } catch (const Error& error) {
    file.reject(error.what());
  }
  return targets;
}

void choose_targets(std::vector<Target>& targets, const CheckpointOptions& options,
                    const std::string& path) {
  std::set<std::string> jobs;
  for (Target& target : targets) {
    target.is_wanted =
        options.names.empty() || std::ranges::count(options.names, target.id.name) > 0;
    if (target.is_wanted && !target.id.job.empty()) jobs.insert(target.id.job);
  }
  for (const std::string& name : options.names) {
    if (std::ranges::none_of(targets, [&](const Target& target) { return target.id.name == name; }))
      fail(MVD_NOT_FOUND, "{} has no object {}", path, shown_text(name, kMaxNameBytes));
  }
  if (!options.job) return;
  if (jobs.size() > 1 && !jobs.contains(*options.job)) {
    fail(MVD_INVALID,
         "{} has the objects of {} jobs, such as '{}', and none is '{}'; choose one by its id, or "
         "name the objects",
         path, jobs.size(), *jobs.begin(), *options.job);
  }
  for (Target& target : targets) {
    if (target.id.job.empty()) continue;
    if (jobs.size() == 1) target.id.job = *options.job;
    target.is_wanted = target.is_wanted && target.id.job == *options.job;
  }
}

// The bytes of the table's planes are in the file, so a file far smaller is refused before the
// daemon reserves them. A keyed table may be empty.
void check_plausible(const FrameReader& file, const Target& target) {
  const std::uint64_t least =
      target.image || target.spec.kind == MVD_KIND_KEYED ? 0 : Layout(target.spec).data_bytes;
  if (least > file.input().most_left())
    file.input().reject("the file is truncated: it ends inside '{}'", target.id.name);
}

// The restored objects, which the daemon keeps as drafts for as long as this holds them.
class DraftSet {
 public:
  explicit DraftSet(const DaemonLink& link) : link_(link) {}

  void read(FrameReader& file, const Target& target) {
    Json request = {{"op", "draft"},
                    {"set", set_},
                    {"owner", target.id.job},
                    {"name", target.id.name},
                    {"object", target.kind}};
    if (!target.image && link_.cluster != nullptr) {
      if (target.spec.share.shards > 1) {
        fail(MVD_MISMATCH,
             "the checkpoint has only one shard of '{}'; restore it through the socket of that "
             "shard's daemon",
             target.id.name);
      }
      return read_table_frames(
          file, *sharded_.emplace_back(draft_sharded(*link_.cluster, target.spec, request)));
    }
    request.update(target.image ? Json{{"bytes", target.bytes}, {"facts", target.image->facts()}}
                                : Json{{"spec", spec_to_json(target.spec)}});
    const Message lent = link_.ask(request, stretched(link_.caller.limit, target.bytes));
    Mapping draft(lent.descriptors.at(0).get(), target.bytes, true);
    if (!target.image)
      return read_table_frames(
          file, tables_.emplace_back(target.id.name, target.spec, std::move(draft)), link_.caller);
    target.image->read(file, {draft.data(), target.bytes});
    upload(lent, draft, 0, target.bytes, link_.caller.limit);
    lent.remote ? uploaded_.push_back(lent.remote) : images_.push_back(std::move(draft));
    image_names_.push_back(target.id);
  }

  void publish(std::uint64_t bytes) const {
    link_.ask({{"op", "publish_set"},
               {"set", set_},
               {"count", tables_.size() + sharded_.size() + image_names_.size()},
               {"tables", sharded_.size()}},
              stretched(link_.caller.limit, bytes));
    for (const auto& [name, job] : image_names_) {
      if (link_.cluster != nullptr) link_.cluster->drop_shards(name, job);
    }
  }

 private:
  const DaemonLink& link_;
  const std::string set_ = random_token();
  std::list<Shard> tables_;
  std::list<Mapping> images_;
  std::vector<ShardedTablePtr> sharded_;
  std::vector<std::shared_ptr<const RemoteHandle>> uploaded_;
  std::vector<Checkpointed> image_names_;
};

}  // namespace

std::vector<Checkpointed> restore(const DaemonLink& link, const std::filesystem::path& folder,
                                  const CheckpointOptions& options) {
  const std::filesystem::path path = folder / kCheckpointFile;
  if (std::error_code fault; !std::filesystem::exists(path, fault) && !fault) {
    check_not_state_folder(folder);
    fail(MVD_NOT_FOUND, "{} holds no checkpoint: there is no {} in it", folder.string(),
         kCheckpointFile);
  }
  FrameReader file(path, options.progress, options.threads);
  std::vector<Target> targets = read_manifest(file);
  choose_targets(targets, options, path);
  std::uint64_t all_bytes = 0;
  for (const Target& target : targets)
    all_bytes = std::min(all_bytes + (target.is_wanted ? target.bytes : 0), 2 * kMaxTableBytes);
  if (link.cluster == nullptr) link.ask({{"op", "room"}, {"bytes", all_bytes}}, link.caller.limit);

  DraftSet drafts(link);
  std::vector<Checkpointed> restored;
  for (const Target& target : targets) {
    if (!target.is_wanted) {
      while (file.begin() > 0) file.skip();
      continue;
    }
    check_plausible(file, target);
    drafts.read(file, target);
    restored.push_back(target.id);
  }
  file.expect_end();
  if (options.progress) options.progress(1);
  drafts.publish(all_bytes);
  return restored;
}

}  // namespace mvd::core
