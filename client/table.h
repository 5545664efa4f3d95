#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "session.h"
#include "table/shard.h"
#include "table/step.h"

namespace mvd::client {

// A table as one session has it mapped. Any thread may call it.
class Table {
 public:
  static std::shared_ptr<Table> ensure(std::shared_ptr<Session> session, const std::string& name,
                                       const mvd_table_spec& spec);
  static std::shared_ptr<Table> open(std::shared_ptr<Session> session, const std::string& name,
                                     mvd_access access);
  [[nodiscard]] std::shared_ptr<Table> reopen() const {
    return open(session_, shard_->name(), access_);
  }

  Table(std::shared_ptr<Session> session, std::shared_ptr<const core::Shard> shard,
        mvd_access access, const core::Parameters& parameters);

  void check_current() const { shard_->stripes().check_current(session_->control()); }
  void check_access(bool writes) const {
    check_current();
    if (writes && !writable_) report_read_only();
  }

  void check(const core::Call& call) const {
    check_access(call.verb != core::Verb::kGet);
    shard_->check(call);
  }

  // Carries out a checked call.
  void run(const core::Call& call) const {
    const unsigned threads = threads_for(call.count * core::element_bytes(call.type));
    if (call.verb == core::Verb::kGet) return shard_->run(call, reader(), threads);
    write([&](const core::Caller& writer) { shard_->run(call, writer, threads); });
  }

  // A write succeeds only if its table outlasts it. A daemon that stops turns its tables stale and
  // then saves them, so it has every write that succeeded.
  void write(const auto& action) const {
    action(core::Caller{session_->client(), &session_->control(), session_->limit()});
    check_current();
  }

  // The same pair for a step, whose gradients are the call's values.
  [[nodiscard]] core::Method check_step(const core::Call& call,
                                        const mvd_step_options& options) const;
  void step(const core::Call& call, const core::Method& method) const;

  // These check their own arguments.
  void get_state(std::string_view part, const std::int32_t* worker, const core::Call& call) const;
  void pool(const mvd_bags& bags, const core::Call& buffer) const;
  void pool_step(const mvd_bags& bags, const core::Call& buffer,
                 const mvd_step_options& options) const;
  void find(const core::Call& call, std::size_t found_count) const;
  [[nodiscard]] std::uint64_t erase(const mvd_rows& keys) const;
  [[nodiscard]] std::uint64_t count_keys() const;
  [[nodiscard]] std::uint64_t list_keys(std::span<std::uint64_t> keys) const;

  // The mapping alone, which needs neither the session nor the daemon.
  [[nodiscard]] std::shared_ptr<const core::Shard> view(bool writable) const;

  [[nodiscard]] mvd_table_spec spec() const { return core::public_spec(shard_->spec(), listed_); }
  [[nodiscard]] const std::shared_ptr<Session>& session() const { return session_; }

  [[nodiscard]] const core::Shard& shard() const { return *shard_; }

  // Reading must work in a forked child without a word to the daemon.
  [[nodiscard]] core::Caller reader() const {
    return {writable_ ? session_->client_if_enrolled() : core::kNobody, &session_->control(),
            session_->limit()};
  }

 private:
  [[noreturn]] void report_read_only() const;
  [[nodiscard]] core::Method method_of(const mvd_step_options& options) const;

  [[nodiscard]] unsigned threads_for(std::uint64_t bytes) const {
    return bytes >= core::kParallelBytes ? session_->thread_budget() : 1;
  }

  const std::shared_ptr<Session> session_;
  const std::shared_ptr<const core::Shard> shard_;
  const mvd_access access_;
  const bool writable_ = access_ == MVD_ACCESS_WRITE;
  const core::Parameters parameters_;
  const std::vector<mvd_parameter> listed_;
};

}  // namespace mvd::client
