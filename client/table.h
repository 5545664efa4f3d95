#pragma once

#include <memory>
#include <string>

#include "session.h"
#include "table/shard.h"

namespace mvd::client {

// A table as one session has it mapped. Any thread may call it.
class Table {
 public:
  static std::shared_ptr<Table> ensure(std::shared_ptr<Session> session, const std::string& name,
                                       const core::Spec& spec);
  static std::shared_ptr<Table> open(std::shared_ptr<Session> session, const std::string& name,
                                     bool writable);

  Table(std::shared_ptr<Session> session, const std::string& name, const core::Message& lent,
        bool writable);

  void check(const core::Call& call) const {
    shard_->stripes().check_current(session_->control());
    if (call.verb != core::Verb::kGet && !writable_) report_read_only();
    shard_->check(call);
  }

  // Carries out a checked call.
  void run(const core::Call& call) const {
    const core::ClientId id = call.verb == core::Verb::kGet ? reader_id() : session_->client();
    shard_->run(call, {id, &session_->control(), session_->limit()},
                shard_->is_large(call) ? session_->thread_budget() : 1);
  }

  // The mapping alone, which needs neither the session nor the daemon.
  [[nodiscard]] std::shared_ptr<const core::Shard> view(bool writable) const;

  [[nodiscard]] const core::Spec& spec() const { return shard_->spec(); }
  [[nodiscard]] const std::shared_ptr<Session>& session() const { return session_; }

 private:
  // Reading must work in a forked child without a word to the daemon.
  [[nodiscard]] core::ClientId reader_id() const {
    return writable_ ? session_->client_if_enrolled() : core::kNobody;
  }
  [[noreturn]] void report_read_only() const;

  const std::shared_ptr<Session> session_;
  const std::shared_ptr<const core::Shard> shard_;
  const bool writable_;
};

}  // namespace mvd::client
