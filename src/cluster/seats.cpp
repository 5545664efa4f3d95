#include "cluster/seats.h"

#include <vector>

#include "transport/exchange.h"

namespace mvd::core {

std::unique_ptr<WholeCall> take_seats(std::span<const Table* const> gated, Exchange& exchange) {
  std::vector<Caller> writers;
  std::vector<WholeCall::Entrance> entrances;
  writers.reserve(gated.size());
  entrances.reserve(gated.size());
  for (const Table* const table : gated)
    entrances.push_back({table->mapped()->gate(), &writers.emplace_back(table->mapped_writer())});
  // Others may be waiting for the seats of the exchange's earlier calls, which go with their
  // replies.
  const Gate::Pass finish_earlier_calls = [&] {
    exchange.await_replies();
    return false;
  };
  return std::make_unique<WholeCall>(entrances, &finish_earlier_calls);
}

}  // namespace mvd::core
