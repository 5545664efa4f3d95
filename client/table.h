#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "session.h"
#include "table/table.h"

namespace mvd::client {

inline const mvd_rows& inserted_by(const core::op::Move& move) { return move.call.rows; }
inline const mvd_rows& inserted_by(const core::op::Step& step) { return step.call.rows; }
inline const mvd_rows& inserted_by(const core::op::MoveState& move) { return move.call.rows; }
inline const mvd_rows& inserted_by(const core::op::PoolStep& step) { return step.bags.given_ids; }
inline const mvd_rows& inserted_by(const core::op::Update& update) { return update.rows; }
inline const mvd_rows& inserted_by(const core::op::Admit& admit) { return admit.keys; }

// A table as one session has opened it. Any thread may call it.
class TableHandle {
 public:
  using Ptr = std::shared_ptr<TableHandle>;

  static Ptr ensure(std::shared_ptr<Session> session, const std::string& name,
                    const mvd_table_spec& spec);
  static Ptr open(std::shared_ptr<Session> session, const std::string& name, mvd_access access,
                  const std::string& hold = "");
  [[nodiscard]] Ptr reopen() const;

  struct Opened {
    ClusterPtr cluster;
    core::TablePtr table;
  };
  TableHandle(std::shared_ptr<Session> session, Opened opened, mvd_access access,
              const core::Parameters* own);  // null for those that the table was created with

  // Throws if the handle may not do it, or an argument is wrong.
  template <class Asked>
  void check(const Asked& asked) const {
    if (asked.writes() && !is_writable()) report_read_only();
    asked.check(table_, threads_);
  }

  template <class Asked>
  std::uint64_t run(const Asked& asked) const {
    check(asked);
    if constexpr (requires { inserted_by(asked); }) {
      if (table_.is_keyed() && asked.writes()) note_signs(inserted_by(asked));
    }
    return table_.run(asked);
  }

  // Before keys are written, so that they can be listed as they were given. It asks the table only
  // when they tell this handle something new.
  void note_signs(const mvd_rows& keys) const;

  // With this handle's parameters and the launcher's rank for what is left out.
  [[nodiscard]] core::Method method_of(const mvd_step_options& options) const;
  [[nodiscard]] std::int64_t worker_of(const std::int32_t* given) const;

  void transform(const mvd_rows& rows, mvd_type type, const core::RowWriter& writer) const;

  // The mapping alone, which needs neither the session nor the daemon.
  [[nodiscard]] std::shared_ptr<const core::Shard> view(bool writable) const;
  [[nodiscard]] core::RowRange near_rows() const;

  [[nodiscard]] mvd_table_spec spec() const { return core::public_spec(table_.spec(), listed_); }
  [[nodiscard]] const core::Table& table() const { return table_; }
  // For a call that reads several times: of a follower's table, one instant.
  [[nodiscard]] core::TablePtr steady_table() const {
    return table_.is_followed() ? table_.pin("") : opened_.table;
  }
  [[nodiscard]] const core::Cluster& cluster() const { return *opened_.cluster; }
  [[nodiscard]] const std::shared_ptr<Session>& session() const { return session_; }
  // The same for all handles of one table in a process.
  [[nodiscard]] const std::string& identity() const { return identity_; }
  [[nodiscard]] const core::ThreadBudget& threads() const { return threads_; }
  [[nodiscard]] bool is_writable() const { return access_ == MVD_ACCESS_WRITE; }

 private:
  [[noreturn]] void report_read_only() const;

  const std::shared_ptr<Session> session_;
  const Opened opened_;
  const core::Table& table_ = *opened_.table;
  const core::ThreadBudget threads_{[this] { return session_->thread_budget(); }};
  const mvd_access access_;
  const bool has_own_parameters_;
  const core::Parameters parameters_;
  const std::vector<mvd_parameter> listed_;
  const std::string identity_;
  mutable std::atomic<std::uint64_t> noted_signs_ = 0;
};

}  // namespace mvd::client
