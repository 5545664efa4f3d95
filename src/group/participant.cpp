#include "group/participant.h"

#include <array>
#include <cstring>

namespace mvd::core {

void Participant::refuse(const Error& error, const WaitLimit& limit) {
  try {
    decline(limit);
  } catch (const Error&) {
    // Our own fault is the one to report.
  }
  throw error;
}

void Participant::together(const char* task, const WaitLimit& limit,
                           const std::function<void()>& action) {
  struct {
    mvd_status status;
    std::array<char, 1000> message;
  } outcome{};
  try {
    action();
  } catch (const std::exception& error) {
    outcome.status = status_of(error);
    std::strncpy(outcome.message.data(), error.what(), outcome.message.size() - 1);
  }
  std::int32_t failed = outcome.status != MVD_OK ? rank() : ranks();
  allreduce(MVD_REDUCE_MIN, MVD_I32, &failed, 1, limit);
  if (failed == ranks()) return;
  broadcast(failed, &outcome, sizeof outcome, limit);
  fail(outcome.status, "rank {} cannot {}: {}", failed, task, outcome.message.data());
}

}  // namespace mvd::core
