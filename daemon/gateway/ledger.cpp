#include "gateway/ledger.h"

#include <algorithm>

namespace mvd::daemon {

core::Receipt LaneLedger::settle(Guest& guest, core::Request& request) {
  auto& [sequence, errand] = request;
  const std::size_t kept_bytes = outputs_.size();
  core::place_outputs(errand, outputs_);
  const bool are_outputs_kept = outputs_of_ == sequence && outputs_.size() == kept_bytes;
  outputs_of_ = sequence;
  Entry& entry = entries_[sequence % entries_.size()];
  if (sequence > latest_) {
    if (const Entry& lender = entries_[errand.words[0] % entries_.size()];
        errand.op == core::Op::kRelease && errand.words[0] != 0 &&
        lender.sequence == errand.words[0])
      errand.handle = lender.receipt.number;
    entry = {latest_ = sequence, guest.run(errand)};
    if (!core::only_reads(errand.op)) latest_change_ = sequence;
    return entry.receipt;
  }
  if (entry.sequence == sequence &&
      (outputs_.empty() || are_outputs_kept || entry.receipt.status != MVD_OK))
    return entry.receipt;
  outputs_of_ = 0;
  // A read may run again, unless it would see what was sent after it.
  if (core::only_reads(errand.op) && latest_change_ < sequence) return guest.run(errand);
  return {MVD_UNAVAILABLE, 0,
          "the call was carried out, but the connection broke and its result is lost"};
}

void LaneLedger::answer(Guest& guest, core::Request& request, core::Stream& stream,
                        const core::WaitLimit& limit) {
  const std::lock_guard lock(mutex_);
  core::write_reply(stream, request, settle(guest, request), limit);
  if (outputs_.size() <= kKeptFrameBytes) return;
  outputs_ = {};
  outputs_of_ = 0;
}

void LaneLedger::free_outputs() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  outputs_ = {};
  outputs_of_ = 0;
}

}  // namespace mvd::daemon
