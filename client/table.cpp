#include "table.h"

#include <cmath>

#include "base/error.h"
#include "wire/attach.h"

namespace mvd::client {
namespace {

// Slower than any machine reserves and fills memory; it stretches the deadline of a large create.
constexpr double kSlowestBytesPerSecond = 20e6;

}  // namespace

std::shared_ptr<Table> Table::ensure(std::shared_ptr<Session> session, const std::string& name,
                                     const core::Spec& spec) {
  const core::Spec checked = core::checked_spec(name, spec);
  const auto bytes = static_cast<double>(core::Layout(checked).data_bytes);
  core::WaitLimit limit = session->limit();
  limit.seconds += std::floor(bytes / kSlowestBytesPerSecond);
  const core::Message lent =
      session->ask({{"op", "ensure"}, {"name", name}, {"spec", checked}}, limit);
  return std::make_shared<Table>(std::move(session), name, lent, true);
}

std::shared_ptr<Table> Table::open(std::shared_ptr<Session> session, const std::string& name,
                                   bool writable) {
  const core::Message lent = session->ask({{"op", "open"}, {"name", name}, {"writable", writable}});
  return std::make_shared<Table>(std::move(session), name, lent, writable);
}

Table::Table(std::shared_ptr<Session> session, const std::string& name, const core::Message& lent,
             bool writable)
    : session_(std::move(session)),
      shard_(core::attach_table(name, lent, writable)),
      writable_(writable) {}

void Table::report_read_only() const {
  core::fail(MVD_READ_ONLY, "table '{}' was opened for reading only", shard_->name());
}

std::shared_ptr<const core::Shard> Table::view(bool writable) const {
  shard_->stripes().check_current(session_->control());
  if (writable && !writable_) report_read_only();
  if (writable && spec().locking != MVD_HOGWILD) {
    core::fail(MVD_READ_ONLY,
               "table '{}' has locks, which a writable view would bypass; use a read-only view, "
               "or a hogwild table",
               shard_->name());
  }
  return shard_;
}

}  // namespace mvd::client
