#include "cluster/remote_table.h"

#include "cluster/cluster.h"
#include "protocol/operations.h"
#include "transport/exchange.h"

namespace mvd::core {

std::uint64_t NetworkTable::run(const Operation& operation) const {
  std::uint64_t result = 0;
  Exchange exchange(limit());
  post(exchange, operation, [&](std::uint64_t number) { result = number; });
  exchange.finish();
  return result;
}

void RemoteTable::post(Exchange& exchange, const Operation& operation, Done done) const {
  auto [request, parameters] = encode(*this, operation);
  request.handle = handle_->number();
  request.seconds = limit().seconds;
  // The others may go through the whole shard without a word.
  const double slack =
      std::holds_alternative<op::Move>(operation) ? 0 : stretched({0}, layout_.body_bytes).seconds;
  exchange.post(
      handle_->link(), request,
      [kept = std::move(parameters), done = std::move(done)](const Reply& reply) {
        if (done) done(reply.number);
      },
      slack);
}

}  // namespace mvd::core
