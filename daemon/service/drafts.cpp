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
  record["draft"] = true;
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

ObjectPtr Drafts::find_if_any(std::uint64_t serial) {
  const std::lock_guard lock(mutex_);
  const auto found = drafts_.find(serial);
  return found != drafts_.end() ? found->second.object : nullptr;
}

Drafts::Taken Drafts::take(std::span<const std::uint64_t> serials, bool are_staged) {
  std::vector<Draft> taken;
  const std::lock_guard lock(mutex_);
  for (const std::uint64_t serial : serials) {
    if (!drafts_.contains(serial) || (drafts_.at(serial).is_staged && !are_staged))
      report_no_draft();
    taken.push_back(drafts_.at(serial));
  }
  for (const std::uint64_t serial : serials) drafts_.erase(serial);
  return {journal_, std::move(taken)};
}

void Drafts::set_staged(std::span<const std::uint64_t> serials, bool is_staged) {
  const std::lock_guard lock(mutex_);
  for (const std::uint64_t serial : serials) {
    if (!drafts_.contains(serial) || drafts_.at(serial).is_staged == is_staged) report_no_draft();
  }
  for (const std::uint64_t serial : serials) drafts_.at(serial).is_staged = is_staged;
}

std::shared_ptr<void> Drafts::claim(const std::string& key) {
  const std::lock_guard lock(mutex_);
  std::erase_if(claims_, [](const auto& entry) { return entry.second.expired(); });
  auto made = std::make_shared<bool>();
  return claims_.try_emplace(key, made).second ? made : nullptr;
}

void Drafts::drop_abandoned() {
  const std::lock_guard dropping(dropping_);
  std::vector<Draft> abandoned;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(drafts_, [&](const auto& entry) {
      const Draft& draft = entry.second;
      if (draft.is_staged || draft.object->segment().in_use()) return false;
      abandoned.push_back(draft);
      return true;
    });
  }
  const Taken dropped(journal_, std::move(abandoned));
}

}  // namespace mvd::daemon
