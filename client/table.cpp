#include "table.h"

#include "base/error.h"
#include "cluster/sharded_bags.h"
#include "cluster/sharded_functions.h"
#include "ops/keyed.h"

namespace mvd::client {
namespace {

// The only shard of a plain cluster is the table.
Table::Body body_of(const Session& session,
                    const std::function<core::ShardedTablePtr(const core::Cluster&)>& find) {
  return session.with_cluster([&](const ClusterPtr& cluster) -> Table::Body {
    core::ShardedTablePtr table = find(*cluster);
    session.note_use(table->name());
    if (cluster->plain() != nullptr) return {cluster, table->holdings()[0].mapped, nullptr};
    return {cluster, nullptr, std::move(table)};
  });
}

Table::Body open_body(const Session& session, const std::string& name, mvd_access access) {
  return body_of(session, [&](const core::Cluster& cluster) {
    return core::open_sharded(cluster, name, access);
  });
}

}  // namespace

std::shared_ptr<Table> Table::ensure(std::shared_ptr<Session> session, const std::string& name,
                                     const mvd_table_spec& spec) {
  const core::Spec checked = core::checked_spec(name, spec);
  Body body = body_of(*session, [&](const core::Cluster& cluster) {
    return core::ensure_sharded(cluster, name, checked);
  });
  return std::make_shared<Table>(std::move(session), std::move(body), MVD_ACCESS_WRITE,
                                 &checked.parameters);
}

std::shared_ptr<Table> Table::open(std::shared_ptr<Session> session, const std::string& name,
                                   mvd_access access) {
  if (access < 0 || access > MVD_ACCESS_PINNED)
    core::fail(MVD_INVALID, "access {} is unknown", access);
  Body body = open_body(*session, name, access);
  return std::make_shared<Table>(std::move(session), std::move(body), access, nullptr);
}

std::shared_ptr<Table> Table::reopen() const {
  Body body = open_body(*session_, schema_.name(), access_);
  const core::Spec& now = body.schema().spec();
  const bool keeps = has_own_parameters_ && now.type == schema_.spec().type &&
                     now.parameters.optimizer() == parameters_.optimizer();
  return std::make_shared<Table>(session_, std::move(body), access_,
                                 keeps ? &parameters_ : nullptr);
}

Table::Table(std::shared_ptr<Session> session, Body body, mvd_access access,
             const core::Parameters* own)
    : session_(std::move(session)),
      body_(std::move(body)),
      access_(access),
      has_own_parameters_(own != nullptr),
      parameters_(own != nullptr ? *own : schema_.spec().parameters),
      listed_(parameters_.list()) {}

void Table::report_read_only() const {
  core::fail(MVD_READ_ONLY, "table '{}' was opened for reading only", schema_.name());
}

void Table::run_sharded(const core::Call& call) const {
  body_.sharded->run(body_.sharded->plan(call));
}

core::Method Table::method_of(const mvd_step_options& options) const {
  check_access(true);
  return core::checked_method(schema_, options, parameters_, session_->launch());
}

core::Method Table::check_step(const core::Call& call, const mvd_step_options& options) const {
  const core::Method method = method_of(options);
  core::check_step(schema_, call, method, threads_for(core::step_bytes(schema_, call.count)));
  return method;
}

void Table::step(const core::Call& call, const core::Method& method) const {
  if (body_.sharded) return body_.sharded->run(body_.sharded->plan_step(call, method));
  write([&](const core::Caller& writer) {
    core::step(*body_.whole, call, method, writer,
               threads_for(core::step_bytes(schema_, call.count)));
  });
}

void Table::get_state(std::string_view part, const std::int32_t* worker,
                      const core::Call& call) const {
  check_current();
  const std::uint64_t checked = core::checked_worker(schema_, worker, session_->launch());
  body_.sharded ? body_.sharded->move_state(part, checked, call)
                : core::get_state(*body_.whole, part, checked, call, reader());
}

void Table::set_state(std::string_view part, const std::int32_t* worker,
                      const core::Call& call) const {
  check_access(true);
  const std::uint64_t checked = core::checked_worker(schema_, worker, session_->launch());
  if (body_.sharded) return body_.sharded->move_state(part, checked, call);
  write([&](const core::Caller& writer) {
    core::set_state(*body_.whole, part, checked, call, writer);
  });
}

void Table::reset_state(const mvd_rows& rows) const {
  check_access(true);
  if (body_.sharded) return body_.sharded->reset_state(rows);
  write([&](const core::Caller& writer) { core::reset_state(*body_.whole, rows, writer); });
}

void Table::pool(const core::Bags& bags, std::byte* out, unsigned threads) const {
  body_.sharded ? core::pool(*body_.sharded, bags, out)
                : core::pool(*body_.whole, bags, out, reader(), threads);
}

void Table::pool(const mvd_bags& bags, const core::Call& buffer) const {
  check_current();
  const core::Bags checked = core::checked_bags(schema_, bags, buffer);
  pool(checked, buffer.values, threads_for(checked.ids.count * schema_.layout().row_bytes));
}

void Table::pool_step(const mvd_bags& bags, const core::Call& buffer,
                      const mvd_step_options& options) const {
  const core::Method method = method_of(options);
  const core::Bags checked = core::checked_bags(schema_, bags, buffer);
  core::check_step(schema_, checked, buffer.values, method,
                   threads_for(core::step_bytes(schema_, buffer.count)));
  if (body_.sharded) return core::step(*body_.sharded, checked, buffer.values, method);
  write([&](const core::Caller& writer) {
    core::step(*body_.whole, checked, buffer.values, method, writer,
               threads_for(core::step_bytes(schema_, checked.ids.count * schema_.spec().cols)));
  });
}

core::Scan Table::scan() const {
  return body_.sharded ? body_.sharded->scan() : core::Scan(*body_.whole, reader());
}

void Table::find(const core::Call& call, std::size_t found_count) const {
  schema_.check_keyed("find keys in");
  check(call);
  if (found_count != call.rows.count || (found_count > 0 && call.found == nullptr)) {
    core::fail(MVD_INVALID, "table '{}': {} keys need as many places in `found`, but it has {}",
               schema_.name(), call.rows.count, call.found != nullptr ? found_count : 0);
  }
  run(call);
}

std::uint64_t Table::erase(const mvd_rows& keys) const {
  check_access(true);
  if (body_.sharded) return body_.sharded->erase(keys);
  std::uint64_t erased = 0;
  write([&](const core::Caller& writer) { erased = core::erase_keys(*body_.whole, keys, writer); });
  return erased;
}

std::uint64_t Table::count_keys() const {
  check_current();
  schema_.check_keyed("count the keys of");
  return body_.sharded ? body_.sharded->count_keys() : body_.whole->index()->count(reader());
}

std::uint64_t Table::list_keys(std::span<std::uint64_t> keys) const {
  check_current();
  schema_.check_keyed("list the keys of");
  if (body_.whole) return core::list_keys(*body_.whole, keys, reader());
  const std::vector<std::uint64_t> all = body_.sharded->sorted_keys();
  std::copy_n(all.begin(), std::min(all.size(), keys.size()), keys.begin());
  return all.size();
}

double Table::reduce_rows(std::string_view function, const mvd_rows& rows,
                          const mvd_rows* others) const {
  check_current();
  if (body_.sharded) return core::reduce_rows(*body_.sharded, function, rows, others);
  return core::reduce_rows(*body_.whole, function, rows, others, reader(),
                           session_->thread_budget());
}

void Table::reduce_each_row(std::string_view function, const mvd_rows& rows, const mvd_rows* others,
                            std::span<double> results) const {
  check_current();
  if (body_.sharded) return core::reduce_each_row(*body_.sharded, function, rows, others, results);
  core::reduce_each_row(*body_.whole, function, rows, others, results, reader(),
                        session_->thread_budget());
}

void Table::get_columns(const core::Call& call, const mvd_rows& columns) const {
  check_current();
  if (body_.sharded) return core::get_columns(*body_.sharded, call, columns);
  core::get_columns(*body_.whole, call, columns, reader());
}

void Table::visit_rows(const mvd_rows& rows, mvd_type type, const core::RowReader& visitor) const {
  check_current();
  if (body_.sharded) return core::visit_rows(*body_.sharded, rows, type, visitor);
  core::visit_rows(*body_.whole, rows, type, visitor, reader());
}

void Table::update_rows(std::string_view function, const mvd_rows& rows,
                        std::span<const mvd_argument> arguments,
                        const mvd_update_options& options) const {
  check_access(true);
  if (body_.sharded) return core::update_rows(*body_.sharded, function, rows, arguments, options);
  write([&](const core::Caller& writer) {
    core::update_rows(*body_.whole, function, rows, arguments, options, writer,
                      session_->thread_budget());
  });
}

void Table::transform_rows(const mvd_rows& rows, mvd_type type,
                           const core::RowWriter& transformer) const {
  check_access(true);
  if (body_.sharded) return core::transform_rows(*body_.sharded, rows, type, transformer);
  write([&](const core::Caller& writer) {
    core::transform_rows(*body_.whole, rows, type, transformer, writer);
  });
}

std::shared_ptr<const core::Shard> Table::view(bool writable) const {
  check_access(writable);
  if (schema_.is_keyed()) {
    core::fail(MVD_INVALID, "table '{}' is keyed, so its rows have no fixed places to view",
               schema_.name());
  }
  if (writable && spec().locking != MVD_HOGWILD) {
    core::fail(MVD_READ_ONLY,
               "table '{}' has locks, which a writable view would bypass; use a read-only view, "
               "or a hogwild table",
               schema_.name());
  }
  if (!body_.whole) {
    core::fail(MVD_INVALID,
               "table '{}' has rows that are reached over TCP, so there is no memory to view; copy "
               "them with get",
               schema_.name());
  }
  return body_.whole;
}

}  // namespace mvd::client
