// How a keyed table comes by room for new keys: it grows, evicts, or refuses them.
#include "base/error.h"
#include "base/scope_exit.h"
#include "base/text.h"
#include "store/eviction.h"
#include "store/store.h"

namespace mvd::core {
namespace {

constexpr KeyHistory kOneRefusal = {.refusals = 1};

}  // namespace

// False if it is at its bound.
bool Store::try_grow(const Room& room, const Caller& caller) const {
  if (!layout_.grows || !layout_.most().covers(room) || !grow_) return false;
  try {
    grow_(room, caller.limit);
  } catch (const Error& error) {
    if (error.status() == MVD_NO_MEMORY) add_history(kOneRefusal);
    throw;
  }
  return true;
}

bool Store::may_ask() const {
  constexpr std::int64_t kNanosecondsBetweenAsks = 1'000'000'000;
  const std::int64_t refused_at = refused_at_.load(std::memory_order_relaxed);
  return grow_ &&
         (refused_at == 0 || std::abs(time_of_use() - refused_at) > kNanosecondsBetweenAsks);
}

// For a call that has begun to write.
bool Store::try_grow_midway(const Room& room, bool can_do_without, const Caller& caller) const {
  try {
    if (!can_do_without) return try_grow(room, caller);
    if (!layout_.grows || !layout_.most().covers(room) || !may_ask()) return false;
    grow_(room, caller.limit);
    return true;
  } catch (const Error& error) {
    if (error.status() != MVD_NO_MEMORY || !can_do_without)
      fail(error.status(), "{}; the call is partly done", error.what());
    refused_at_ = time_of_use();
    return false;
  }
}

void Store::make_room(std::uint64_t keys, std::uint64_t brought, const Caller& caller) const {
  if (keys <= index_->rows().ready() || try_grow({.rows = keys}, caller)) return;
  add_history(kOneRefusal);
  fail(MVD_FULL,
       "table '{}' is full: {} has room for {} more of its {} keys, and the call brings {}; erase "
       "keys, {}",
       name_, spec_.share.shards > 1 ? "the shard that the keys belong on" : "it",
       layout_.rows - (keys - brought), layout_.rows, brought,
       spec_.grows() ? "or spread it over more daemons" : "or resize it");
}

void Store::refuse_text() const {
  add_history(kOneRefusal);
  fail(MVD_FULL, "table '{}' is full: its long keys have no more than {} for their text", name_,
       rounded_size(layout_.cells * KeyText::kCellBytes));
}

void Store::make_room_for_text(std::uint64_t cells, const Caller& caller) const {
  const KeyText& text = *index_->text();
  const std::uint64_t wanted = text.taken() + cells;
  if (wanted > text.ready() && !try_grow({.cells = wanted}, caller)) refuse_text();
}

// If keys are evicted, those that wait must not grow without end either.
std::uint64_t Store::lines_to_hope_for() const {
  constexpr std::uint64_t kFewestRows = 1 << 18;
  if (!may_ask()) return 0;
  if (!spec_.evicts()) return layout_.lines;
  return std::min(layout_.lines,
                  Admission::lines_for(std::max(index_->rows().used(), kFewestRows)));
}

void Store::make_room_to_wait(const Caller& caller) const {
  const std::uint64_t lines =
      std::min(Admission::lines_after(index_->admission()->ready()), lines_to_hope_for());
  static_cast<void>(try_grow_midway({.lines = lines}, true, caller));
}

void Store::add_waiting(std::span<const std::uint64_t> counts, const Caller& caller) const {
  Writer writer(stripes_, caller);
  const auto try_add = [&](std::uint64_t listed) {
    writer.lock(0);
    const ScopeExit unlock([&] { writer.unlock(); });
    return index_->admission()->add(writer, listed, lines_to_hope_for());
  };
  for (const std::uint64_t listed : counts) {
    while (!try_add(listed)) make_room_to_wait(caller);
  }
}

void Store::make_room_for_text(Writer& writer, std::uint64_t cells) const {
  const KeyText& text = *index_->text();
  const std::uint64_t taken = text.taken();
  if (taken + cells <= text.ready()) return;
  const bool can_evict = spec_.evicts() && cells <= text.ready() && index_->rows().key_count() > 0;
  if (try_grow_midway({.cells = taken + cells}, can_evict, writer.caller())) return;
  if (!can_evict) refuse_text();
  evict_one(*this, writer);
}

void Store::make_room_for_row(Writer& writer) const {
  const Caller& caller = writer.caller();
  const std::uint64_t ready = index_->rows().ready();
  if (index_->rows().used() < ready) return;  // it has grown meanwhile
  if (!spec_.evicts() && index_->count(caller) < ready) return;
  if (try_grow_midway({.rows = ready + 1}, spec_.evicts() && ready > 0, caller)) return;
  if (spec_.evicts()) {
    // With no key to be seen, the rows are in the hands of writers, which may have died.
    if (!evict_one(*this, writer)) static_cast<void>(index_->count(caller));
    return;
  }
  add_history(kOneRefusal);
  fail(MVD_FULL,
       "table '{}' is full: other calls took the last of its {} rows during this one, which is "
       "partly done",
       name_, ready);
}

void Store::make_room(Writer& writer, Lack lack, std::uint64_t key, unsigned tries) const {
  constexpr unsigned kMostTries = 1 << 20;  // no race is lost so often
  if (tries > kMostTries) fail(MVD_MISMATCH, "the index of table '{}' is damaged", name_);
  switch (lack) {
    case Lack::kNothing: return;
    case Lack::kRow: return make_room_for_row(writer);
    case Lack::kCells:
      return make_room_for_text(writer, KeyText::cells_for(string_key(key).text.size()));
    case Lack::kLines: return make_room_to_wait(writer.caller());
  }
}

}  // namespace mvd::core
