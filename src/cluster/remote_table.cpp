#include "cluster/remote_table.h"

#include "cluster/cluster.h"
#include "protocol/operations.h"
#include "transport/exchange.h"

namespace mvd::core {
namespace {

// Whether the daemon may go through the whole shard without a word, and not just the rows named.
bool may_scan(const Operation& operation) {
  if (const auto* const erase = std::get_if<op::Erase>(&operation)) return !has_ids(erase->keys);
  if (const auto* const reset = std::get_if<op::ResetState>(&operation))
    return !has_ids(reset->rows);
  return std::holds_alternative<op::Reduce>(operation) ||
         std::holds_alternative<op::Search>(operation) ||
         std::holds_alternative<op::Update>(operation) ||
         std::holds_alternative<op::GetColumns>(operation) ||
         std::holds_alternative<op::ListKeys>(operation);
}

}  // namespace

std::uint64_t NetworkTable::run(const Operation& operation) const {
  std::uint64_t result = 0;
  Exchange exchange(limit());
  post(exchange, operation, [&](std::uint64_t number) { result = number; });
  exchange.finish();
  return result;
}

void RemoteTable::post(Exchange& exchange, const Operation& operation, Done done) const {
  auto [request, kept] = encode(*this, operation);
  request.handle = handle_->number();
  request.seconds = limit().seconds;
  const std::uint64_t bytes = layout_.grows ? kBytesIfUnknown : layout_.body_bytes;
  const double slack = may_scan(operation) ? stretched({0}, bytes).seconds : 0;
  exchange.post(
      handle_->link(), request,
      [kept = std::move(kept), done = std::move(done)](const Reply& reply) {
        if (done) done(reply.number);
      },
      slack);
}

}  // namespace mvd::core
