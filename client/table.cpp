#include "table.h"

#include "base/error.h"
#include "table/keyed.h"
#include "wire/attach.h"

namespace mvd::client {

std::shared_ptr<Table> Table::ensure(std::shared_ptr<Session> session, const std::string& name,
                                     const mvd_table_spec& spec) {
  const core::Spec checked = core::checked_spec(name, spec);
  const core::WaitLimit limit = core::stretched(session->limit(), core::Layout(checked).body_bytes);
  const core::Message lent = session->ask(
      {{"op", "ensure"}, {"name", name}, {"spec", core::spec_to_json(checked)}}, limit);
  return std::make_shared<Table>(std::move(session), core::attach_table(name, lent, true),
                                 MVD_ACCESS_WRITE, checked.parameters);
}

std::shared_ptr<Table> Table::open(std::shared_ptr<Session> session, const std::string& name,
                                   mvd_access access) {
  if (access < 0 || access > MVD_ACCESS_PINNED)
    core::fail(MVD_INVALID, "access {} is unknown", access);
  const bool writable = access == MVD_ACCESS_WRITE;
  const core::Message lent = session->ask(
      {{"op", "open"}, {"name", name}, {"object", core::kTableObject}, {"writable", writable}});
  const std::shared_ptr<const core::Shard> shard = core::attach_table(
      name, lent, writable,
      access == MVD_ACCESS_PINNED ? core::Pinning::kPinned : core::Pinning::kNone);
  return std::make_shared<Table>(std::move(session), shard, access, shard->spec().parameters);
}

Table::Table(std::shared_ptr<Session> session, std::shared_ptr<const core::Shard> shard,
             mvd_access access, const core::Parameters& parameters)
    : session_(std::move(session)),
      shard_(std::move(shard)),
      access_(access),
      parameters_(parameters),
      listed_(parameters.list()) {}

void Table::report_read_only() const {
  core::fail(MVD_READ_ONLY, "table '{}' was opened for reading only", shard_->name());
}

core::Method Table::method_of(const mvd_step_options& options) const {
  check_access(true);
  return core::checked_method(*shard_, options, parameters_, session_->launch());
}

core::Method Table::check_step(const core::Call& call, const mvd_step_options& options) const {
  const core::Method method = method_of(options);
  core::check_step(*shard_, call, method);
  return method;
}

void Table::step(const core::Call& call, const core::Method& method) const {
  write([&](const core::Caller& writer) {
    core::step(*shard_, call, method, writer, threads_for(core::step_bytes(*shard_, call.count)));
  });
}

void Table::get_state(std::string_view part, const std::int32_t* worker,
                      const core::Call& call) const {
  check_current();
  core::get_state(*shard_, part, core::checked_worker(*shard_, worker, session_->launch()), call,
                  reader());
}

void Table::pool(const mvd_bags& bags, const core::Call& buffer) const {
  check_current();
  const core::Bags checked = core::checked_bags(*shard_, bags, buffer);
  core::pool(*shard_, checked, buffer.values, reader(),
             threads_for(checked.ids.count * shard_->layout().row_bytes));
}

void Table::pool_step(const mvd_bags& bags, const core::Call& buffer,
                      const mvd_step_options& options) const {
  const core::Method method = method_of(options);
  const core::Bags checked = core::checked_bags(*shard_, bags, buffer);
  core::check_step(*shard_, checked, buffer.values, method);
  write([&](const core::Caller& writer) {
    core::step(*shard_, checked, buffer.values, method, writer,
               threads_for(core::step_bytes(*shard_, checked.ids.count * shard_->spec().cols)));
  });
}

void Table::find(const core::Call& call, std::size_t found_count) const {
  core::index_of(*shard_, "find keys in");
  check(call);
  if (found_count != call.rows.count || (found_count > 0 && call.found == nullptr)) {
    core::fail(MVD_INVALID, "table '{}': {} keys need as many places in `found`, but it has {}",
               shard_->name(), call.rows.count, call.found != nullptr ? found_count : 0);
  }
  run(call);
}

std::uint64_t Table::erase(const mvd_rows& keys) const {
  check_access(true);
  std::uint64_t erased = 0;
  write([&](const core::Caller& writer) { erased = core::erase_keys(*shard_, keys, writer); });
  return erased;
}

std::uint64_t Table::count_keys() const {
  check_current();
  return core::index_of(*shard_, "count the keys of").count(reader());
}

std::uint64_t Table::list_keys(std::span<std::uint64_t> keys) const {
  check_current();
  std::uint64_t count = 0;
  core::index_of(*shard_, "list the keys of").for_each(reader(), [&](std::uint64_t key) {
    if (count < keys.size()) keys[count] = key;
    ++count;
  });
  return count;
}

std::shared_ptr<const core::Shard> Table::view(bool writable) const {
  check_access(writable);
  if (shard_->index() != nullptr) {
    core::fail(MVD_INVALID, "table '{}' is keyed, so its rows have no fixed places to view",
               shard_->name());
  }
  if (writable && spec().locking != MVD_HOGWILD) {
    core::fail(MVD_READ_ONLY,
               "table '{}' has locks, which a writable view would bypass; use a read-only view, "
               "or a hogwild table",
               shard_->name());
  }
  return shard_;
}

}  // namespace mvd::client
