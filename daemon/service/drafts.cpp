#include "service/drafts.h"

#include "base/error.h"
#include "recovery/records.h"

namespace mvd::daemon {
namespace {

std::string draft_key(const Drafts::Draft& draft) {
  return record::kDraft + std::to_string(draft.object->serial());
}

[[noreturn]] void report_no_draft() {
  core::fail(MVD_STALE, "the daemon no longer has what was being filled");
}

}  // namespace

Drafts::Taken::Taken(Journal& journal, std::vector<Draft> taken)
    : drafts(std::move(taken)), journal_(journal) {}

Drafts::Taken::~Taken() {
  try {
    if (!drafts.empty() && journal_.has(draft_key(drafts.front()))) journal_.note(erasure());
  } catch (const std::exception&) {
    // A successor drops a draft whose segment is gone.
  }
}

core::Json Drafts::Taken::erasure() const {
  core::Json change = core::Json::object();
  for (const Draft& draft : drafts) change[draft_key(draft)] = nullptr;
  return change;
}

void Drafts::add(Draft draft) {
  core::Json record = draft.object->record();
  record.update({{"set", draft.set}, {"owner", draft.owner}});
  journal_.note(change_of(draft_key(draft), std::move(record)));
  const std::uint64_t serial = draft.object->serial();
  const std::lock_guard lock(mutex_);
  drafts_.emplace(serial, std::move(draft));
}

Drafts::Draft Drafts::find(std::uint64_t serial) {
  const std::lock_guard lock(mutex_);
  const auto found = drafts_.find(serial);
  if (found == drafts_.end()) report_no_draft();
  return found->second;
}

std::vector<Drafts::Draft> Drafts::extract_if(const std::function<bool(const Draft&)>& is_wanted) {
  std::vector<Draft> extracted;
  const std::lock_guard lock(mutex_);
  std::erase_if(drafts_, [&](const auto& entry) {
    if (!is_wanted(entry.second)) return false;
    extracted.push_back(entry.second);
    return true;
  });
  return extracted;
}

ObjectPtr Drafts::find_if_any(std::uint64_t serial) {
  const std::lock_guard lock(mutex_);
  const auto found = drafts_.find(serial);
  return found != drafts_.end() ? found->second.object : nullptr;
}

Drafts::Taken Drafts::take(std::span<const std::uint64_t> serials) {
  std::vector<Draft> taken;
  const std::lock_guard lock(mutex_);
  for (const std::uint64_t serial : serials) {
    if (!drafts_.contains(serial)) report_no_draft();
    taken.push_back(drafts_.at(serial));
  }
  for (const std::uint64_t serial : serials) drafts_.erase(serial);
  return {journal_, std::move(taken)};
}

Drafts::Taken Drafts::take_set(const std::string& set, std::size_t count) {
  std::vector<Draft> taken =
      extract_if([&](const Draft& draft) { return !set.empty() && draft.set == set; });
  if (taken.size() == count) return {journal_, std::move(taken)};
  const Taken dropped(journal_, std::move(taken));
  report_no_draft();
}

void Drafts::drop_abandoned() {
  const std::lock_guard lock(dropping_);
  const Taken dropped(
      journal_, extract_if([](const Draft& draft) { return !draft.object->segment().in_use(); }));
}

}  // namespace mvd::daemon
