#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cluster/lifecycle.h"
#include "ops/functions/functions.h"
#include "ops/shard.h"
#include "ops/step.h"
#include "session.h"

namespace mvd::client {

// A table as one session has it: mapped whole, or else sharded. Any thread may call it.
class Table {
 public:
  static std::shared_ptr<Table> ensure(std::shared_ptr<Session> session, const std::string& name,
                                       const mvd_table_spec& spec);
  static std::shared_ptr<Table> open(std::shared_ptr<Session> session, const std::string& name,
                                     mvd_access access);
  [[nodiscard]] std::shared_ptr<Table> reopen() const;

  struct Body {
    [[nodiscard]] const core::Schema& schema() const {
      return whole ? static_cast<const core::Schema&>(*whole) : *sharded;
    }

    ClusterPtr cluster;
    // One of the two.
    std::shared_ptr<const core::Shard> whole;
    core::ShardedTablePtr sharded;
  };
  Table(std::shared_ptr<Session> session, Body body, mvd_access access,
        const core::Parameters* own);  // null for those that the table was created with

  // A sharded table learns that it is stale from its shards.
  void check_current() const {
    if (body_.whole) body_.whole->stripes().check_current(*control_);
  }
  void check_access(bool writes) const {
    check_current();
    if (writes && !writable_) report_read_only();
  }
  [[nodiscard]] bool is_outdated() const {
    return body_.whole ? body_.whole->is_removed() || !control_->is_current()
                       : body_.sharded->is_removed();
  }

  void check(const core::Call& call) const {
    check_access(call.verb != core::Verb::kGet);
    schema_.check(call);
  }

  // Carries out a checked call.
  void run(const core::Call& call) const {
    if (!body_.whole) [[unlikely]]
      return run_sharded(call);
    const unsigned threads = threads_for(call.count * core::element_bytes(call.type));
    if (call.verb == core::Verb::kGet) return body_.whole->run(call, reader(), threads);
    write([&](const core::Caller& writer) { body_.whole->run(call, writer, threads); });
  }

  // The same pair for a step, whose gradients are the call's values.
  [[nodiscard]] core::Method check_step(const core::Call& call,
                                        const mvd_step_options& options) const;
  void step(const core::Call& call, const core::Method& method) const;

  // Of checked bags, with up to so many threads.
  void pool(const core::Bags& bags, std::byte* out, unsigned threads) const;
  [[nodiscard]] core::Scan scan() const;

  // These check their own arguments.
  void get_state(std::string_view part, const std::int32_t* worker, const core::Call& call) const;
  void set_state(std::string_view part, const std::int32_t* worker, const core::Call& call) const;
  void reset_state(const mvd_rows& rows) const;
  void pool(const mvd_bags& bags, const core::Call& buffer) const;
  void pool_step(const mvd_bags& bags, const core::Call& buffer,
                 const mvd_step_options& options) const;
  void find(const core::Call& call, std::size_t found_count) const;
  [[nodiscard]] std::uint64_t erase(const mvd_rows& keys) const;
  [[nodiscard]] std::uint64_t count_keys() const;
  [[nodiscard]] std::uint64_t list_keys(std::span<std::uint64_t> keys) const;

  // As do the row functions.
  [[nodiscard]] double reduce_rows(std::string_view function, const mvd_rows& rows,
                                   const mvd_rows* others) const;
  void reduce_each_row(std::string_view function, const mvd_rows& rows, const mvd_rows* others,
                       std::span<double> results) const;
  void get_columns(const core::Call& call, const mvd_rows& columns) const;
  void visit_rows(const mvd_rows& rows, mvd_type type, const core::RowReader& visitor) const;
  void update_rows(std::string_view function, const mvd_rows& rows,
                   std::span<const mvd_argument> arguments,
                   const mvd_update_options& options) const;
  void transform_rows(const mvd_rows& rows, mvd_type type,
                      const core::RowWriter& transformer) const;

  // The mapping alone, which needs neither the session nor the daemon.
  [[nodiscard]] std::shared_ptr<const core::Shard> view(bool writable) const;

  [[nodiscard]] core::RowRange near_rows() const {
    return body_.whole ? body_.whole->near_rows() : core::RowRange{0, schema_.spec().rows};
  }

  [[nodiscard]] mvd_table_spec spec() const { return core::public_spec(schema_.spec(), listed_); }
  [[nodiscard]] const std::shared_ptr<Session>& session() const { return session_; }
  [[nodiscard]] const core::Schema& schema() const { return schema_; }
  [[nodiscard]] bool has_backups() const { return has_backups_; }
  // Null if it is mapped whole.
  [[nodiscard]] const core::ShardedTable* sharded() const { return body_.sharded.get(); }

 private:
  friend class SingleRows;

  // Reading must work in a forked child without a word to the daemon.
  [[nodiscard]] core::Caller reader() const {
    const core::ClientId process = daemon_->client_if_enrolled();
    return {writable_ ? process : core::kNobody, control_, session_->limit(), process};
  }

  // A write succeeds only if its table outlasts it. A daemon that stops turns its tables stale and
  // then saves them, so it has every write that succeeded.
  void write(const auto& action) const {
    action(core::Caller{daemon_->client(), control_, session_->limit()});
    check_current();
  }

  void run_sharded(const core::Call& call) const;
  [[noreturn]] void report_read_only() const;
  [[nodiscard]] core::Method method_of(const mvd_step_options& options) const;

  [[nodiscard]] unsigned threads_for(std::uint64_t bytes) const {
    return bytes >= core::kParallelBytes ? session_->thread_budget() : 1;
  }

  const std::shared_ptr<Session> session_;
  const Body body_;
  const core::Schema& schema_ = body_.schema();
  // Both are null unless it is mapped whole.
  core::LocalLink* const daemon_ = body_.cluster->plain();
  const core::Control* const control_ = daemon_ != nullptr ? &daemon_->control() : nullptr;
  const mvd_access access_;
  const bool writable_ = access_ == MVD_ACCESS_WRITE;
  const bool has_backups_ = core::has_backups(schema_);
  const bool has_own_parameters_;
  const core::Parameters parameters_;
  const std::vector<mvd_parameter> listed_;
};

}  // namespace mvd::client
