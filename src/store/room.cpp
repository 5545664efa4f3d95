// How a keyed table comes by rows for new keys: it grows, evicts, or refuses them.
#include "base/error.h"
#include "store/eviction.h"
#include "store/store.h"

namespace mvd::core {

// False if it is at its bound.
bool Store::try_grow(std::uint64_t rows, const Caller& caller) const {
  if (!layout_.grows || rows > layout_.rows || !grow_) return false;
  grow_(rows, caller.limit);
  return true;
}

void Store::make_room(std::uint64_t keys, std::uint64_t brought, const Caller& caller) const {
  try {
    if (keys <= index_->rows().ready() || try_grow(keys, caller)) return;
  } catch (const Error& error) {
    if (error.status() == MVD_NO_MEMORY) ++header_->refusals;
    throw;
  }
  ++header_->refusals;
  fail(MVD_FULL,
       "table '{}' is full: {} has room for {} more of its {} keys, and the call brings {}; erase "
       "keys, {}",
       name_, spec_.share.shards > 1 ? "the shard that the keys belong on" : "it",
       layout_.rows - (keys - brought), layout_.rows, brought,
       layout_.grows ? "or spread it over more daemons" : "or create it with more rows or none");
}

void Store::make_room(Writer& writer, unsigned tries) const {
  constexpr unsigned kMostTries = 1 << 20;  // no race is lost so often
  constexpr std::int64_t kNanosecondsBetweenAsks = 1'000'000'000;
  if (tries > kMostTries) fail(MVD_MISMATCH, "the index of table '{}' is damaged", name_);
  const Caller& caller = writer.caller();
  const RowSupply& rows = index_->rows();
  const std::uint64_t ready = rows.ready();
  if (rows.used() < ready) return;  // it has grown meanwhile
  if (!spec_.evicts() && index_->count(caller) < ready) return;
  const bool can_evict = spec_.evicts() && ready > 0;
  try {
    const std::int64_t refused_at = refused_at_;
    const bool asks =
        refused_at == 0 || std::abs(time_of_use() - refused_at) > kNanosecondsBetweenAsks;
    if (asks && try_grow(ready + 1, caller)) return;
  } catch (const Error& error) {
    const bool lacks_memory = error.status() == MVD_NO_MEMORY;
    if (lacks_memory && !can_evict) ++header_->refusals;
    if (!lacks_memory || !can_evict)
      fail(error.status(), "{}; the call is partly done", error.what());
    refused_at_ = time_of_use();
  }
  if (spec_.evicts()) {
    // With no key to be seen, the rows are in the hands of writers, which may have died.
    if (!evict_one(*this, writer)) static_cast<void>(index_->count(caller));
    return;
  }
  ++header_->refusals;
  fail(MVD_FULL,
       "table '{}' is full: other calls took the last of its {} rows during this one, which is "
       "partly done",
       name_, ready);
}

}  // namespace mvd::core
