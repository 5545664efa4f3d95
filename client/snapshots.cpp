#include "snapshots.h"

#include <boost/align/align_up.hpp>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/limits.h"

namespace mvd::client {
namespace {

using core::fail;

// The segment is an image's header; where the global part and each rank's start and end; and those
// parts, each starting a cache line.
constexpr std::size_t kEdgesOffset = sizeof(core::ImageHeader);

}  // namespace

void Snapshots::together(const core::WaitLimit& limit, const std::function<void()>& action) {
  struct {
    mvd_status status;
    std::array<char, 1000> message;
  } outcome{};
  try {
    action();
  } catch (const std::exception& error) {
    outcome.status = core::status_of(error);
    std::strncpy(outcome.message.data(), error.what(), outcome.message.size() - 1);
  }
  std::int32_t failed = outcome.status != MVD_OK ? member_.rank() : member_.ranks();
  collectives_.allreduce(MVD_REDUCE_MIN, MVD_I32, &failed, 1, limit);
  if (failed == member_.ranks()) return;
  collectives_.broadcast(failed, &outcome, sizeof outcome, limit);
  fail(outcome.status, "rank {} cannot save the snapshot: {}", failed, outcome.message.data());
}

std::vector<std::uint64_t> Snapshots::agree_on_layout(const mvd_snapshot& parts,
                                                      const core::WaitLimit& limit) {
  const auto require = [&](bool holds, const char* otherwise) {
    if (!holds) collectives_.refuse({MVD_INVALID, otherwise}, limit);
  };
  require(parts.version > 0, "a snapshot's version must be 1 or more");
  for (const auto& [data, bytes] :
       {std::pair(parts.global, parts.global_bytes), std::pair(parts.local, parts.local_bytes)}) {
    require(data != nullptr || bytes == 0, "the pointer to a part of the snapshot is null");
    require(bytes <= core::kMaxTableBytes, "a part of the snapshot is past the limit of 64 TiB");
  }
  std::vector<mvd_snapshot> all(member_.ranks(), parts);
  collectives_.allgather(all.data(), all.size() * sizeof parts, member_.rank() * sizeof parts,
                         sizeof parts, limit, core::Collective::kSnapshot);
  std::vector<std::uint64_t> edges;
  std::uint64_t end = kEdgesOffset + 2 * (all.size() + 1) * sizeof end;
  const auto place = [&](std::uint64_t bytes) {
    edges.push_back(boost::alignment::align_up(end, 64));
    edges.push_back(end = edges.back() + bytes);
  };
  place(all[0].global_bytes);
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].version != all[0].version) {
      fail(MVD_MISMATCH, "the ranks disagree: rank {} saves version {}, and rank 0 version {}",
           rank, all[rank].version, all[0].version);
    }
    place(all[rank].local_bytes);
  }
  return edges;
}

void Snapshots::save(const mvd_snapshot& parts, const core::WaitLimit& limit) {
  const std::vector<std::uint64_t> edges = agree_on_layout(parts, limit);
  const bool leads = member_.rank() == 0;
  std::optional<core::Mapping> draft;
  std::uint64_t draft_id = 0;
  const auto write = [&](const void* from, std::size_t bytes, std::uint64_t offset) {
    std::copy_n(static_cast<const std::byte*>(from), bytes, draft->data() + offset);
  };
  together(limit, [&] {
    if (!leads) return;
    const core::Json facts = {{"kind", core::kSnapshotObject},
                              {"version", parts.version},
                              {"group", member_.ordinal()},
                              {"ranks", member_.ranks()}};
    const core::Message lent =
        session_.ask({{"op", "draft_snapshot"}, {"bytes", edges.back()}, {"facts", facts}},
                     core::stretched(session_.limit(), edges.back()));
    draft.emplace(lent.descriptors.at(0).get(), edges.back(), true);
    draft_id = lent.body.at("draft");
  });
  collectives_.broadcast(0, &draft_id, sizeof draft_id, limit);
  together(limit, [&] {
    if (leads) {
      new (draft->data()) core::ImageHeader;
      write(edges.data(), edges.size() * sizeof edges[0], kEdgesOffset);
      write(parts.global, parts.global_bytes, edges[0]);
    } else if (parts.local_bytes > 0) {
      const core::Message lent = session_.ask({{"op", "open_draft"}, {"draft", draft_id}});
      draft.emplace(lent.descriptors.at(0).get(), edges.back(), true);
    }
    if (draft) write(parts.local, parts.local_bytes, edges[2 + 2 * member_.rank()]);
  });
  together(limit, [&] {
    if (leads)
      session_.ask({{"op", "keep_snapshot"}, {"draft", draft_id}, {"group", member_.group()}});
  });
  loaded_.reset();
}

// No rank can be a snapshot ahead, since saving one takes them all.
mvd_snapshot Snapshots::load() {
  loaded_.reset();
  const core::Message lent = session_.ask({{"op", "open_snapshot"}});
  if (lent.descriptors.empty() || lent.body.at("facts").at("group") != member_.ordinal()) return {};
  const core::Json& facts = lent.body.at("facts");
  if (const int ranks = facts.at("ranks"); ranks != member_.ranks())
    fail(MVD_MISMATCH, "the snapshot is of {} ranks, and the group has {}", ranks, member_.ranks());
  const core::Mapping& image =
      loaded_.emplace(lent.descriptors[0].get(), lent.body.at("bytes"), false);
  const auto part = [&](std::size_t number) {
    const std::size_t at = kEdgesOffset + 2 * number * sizeof(std::uint64_t);
    const auto* const edges = image.at<std::uint64_t>(at);
    if (at + 2 * sizeof edges[0] > image.size() || edges[0] > edges[1] || edges[1] > image.size())
      fail(MVD_MISMATCH, "the snapshot's header is damaged");
    return std::span(image.data() + edges[0], edges[1] - edges[0]);
  };
  const std::span global = part(0);
  const std::span local = part(1 + member_.rank());
  return {0, facts.at("version"), global.data(), global.size(), local.data(), local.size()};
}

}  // namespace mvd::client
