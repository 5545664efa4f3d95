#include "snapshots.h"

#include <algorithm>

namespace mvd::client {

using core::fail;

core::SnapshotLayout Snapshots::agree_on_layout(const mvd_snapshot& parts,
                                                const core::WaitLimit& limit) {
  const auto require = [&](bool holds, const char* otherwise) {
    if (!holds) member_.refuse({MVD_INVALID, otherwise}, limit);
  };
  require(parts.version > 0, "a snapshot's version must be 1 or more");
  for (const auto& [data, bytes] :
       {std::pair(parts.global, parts.global_bytes), std::pair(parts.local, parts.local_bytes)}) {
    require(data != nullptr || bytes == 0, "the pointer to a part of the snapshot is null");
  }
  std::vector<mvd_snapshot> all(member_.ranks(), parts);
  member_.allgather(all.data(), all.size() * sizeof parts, member_.rank() * sizeof parts,
                    sizeof parts, limit, core::Collective::kSnapshot);
  std::vector<std::uint64_t> sizes = {all[0].global_bytes};
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].version != all[0].version) {
      fail(MVD_MISMATCH, "the ranks disagree: rank {} saves version {}, and rank 0 version {}",
           rank, all[rank].version, all[0].version);
    }
    sizes.push_back(all[rank].local_bytes);
  }
  return core::SnapshotLayout(sizes);
}

void Snapshots::save(const mvd_snapshot& parts, const core::WaitLimit& limit) {
  const core::SnapshotLayout layout = agree_on_layout(parts, limit);
  const bool leads = member_.rank() == 0;
  core::Message lent;
  std::optional<core::Mapping> draft;
  std::uint64_t draft_id = 0;
  const auto together = [&](const std::function<void()>& action) {
    member_.together("save the snapshot", limit, action);
  };
  const auto write = [&](const void* from, std::size_t bytes, std::uint64_t offset) {
    std::copy_n(static_cast<const std::byte*>(from), bytes, draft->data() + offset);
    core::upload(lent, *draft, offset, bytes, session_.limit());
  };
  together([&] {
    if (!leads) return;
    const core::Json facts =
        core::snapshot_facts(parts.version, member_.place().ordinal, member_.ranks());
    lent = session_.ask(core::control::DraftSnapshot{layout.bytes(), facts},
                        core::stretched(session_.limit(), layout.bytes()));
    draft.emplace(lent.descriptors.at(0).get(), layout.bytes(), true);
    draft_id = lent.body.at("draft");
  });
  member_.broadcast(0, &draft_id, sizeof draft_id, limit);
  together([&] {
    if (leads) {
      layout.format(draft->data());
      core::upload(lent, *draft, 0, layout.start_of(0), session_.limit());
      write(parts.global, parts.global_bytes, layout.start_of(0));
    } else if (parts.local_bytes > 0) {
      lent = session_.ask(core::control::OpenDraft{draft_id});
      draft.emplace(lent.descriptors.at(0).get(), layout.bytes(), true);
    }
    if (draft) write(parts.local, parts.local_bytes, layout.start_of(1 + member_.rank()));
  });
  together([&] {
    if (leads) session_.ask(core::control::KeepSnapshot{draft_id, member_.place().group});
  });
  loaded_.reset();
}

// No rank can be a snapshot ahead, since saving one takes them all.
mvd_snapshot Snapshots::load() {
  loaded_.reset();
  const core::Message lent = session_.ask(core::control::OpenSnapshot());
  if (!lent.body.contains("facts") || lent.body.at("facts").at("group") != member_.place().ordinal)
    return {};
  const core::Json& facts = lent.body.at("facts");
  if (const int ranks = facts.at("ranks"); ranks != member_.ranks())
    fail(MVD_MISMATCH,
         "the snapshot is of {} ranks, and the group has {}; start as many, or remove the job's "
         "mvd.snapshot with mvd rm",
         ranks, member_.ranks());
  const core::LentImage& image = loaded_.emplace(lent, session_.limit());
  image.fetch(image.bytes().data(),
              core::SnapshotLayout(std::vector<std::uint64_t>(1 + member_.ranks())).start_of(0));
  const std::vector parts = core::snapshot_parts(image.bytes());
  const std::span global = image.fetch(parts.at(0));
  const std::span local = image.fetch(parts.at(1 + member_.rank()));
  return {0, facts.at("version"), global.data(), global.size(), local.data(), local.size()};
}

}  // namespace mvd::client
