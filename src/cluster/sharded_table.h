#pragma once

#include <mvd/mvd.h>

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "cluster/cluster.h"
#include "cluster/split.h"
#include "ops/step.h"
#include "table/scan.h"
#include "transport/exchange.h"

namespace mvd::core {

// A table with a shard on each daemon of a cluster, which must outlive it. A call is split by
// shard, sent to all at once, and merged. Any thread may call it.
class ShardedTable : public Schema {
 public:
  // One shard, as this process reaches it.
  struct Holding {
    std::shared_ptr<const Shard> mapped;
    std::shared_ptr<const RemoteHandle> remote;
    bool is_writable;
    std::uint64_t draft;
  };

  // An array that goes to the shards with its rows, or comes back from them, as one part of the
  // request. If it has several planes, they follow each other in that part.
  struct Flow {
    std::size_t part;
    Part::Form form;
    std::vector<RowArray> planes;
  };

  // Measured: smaller pieces cost system calls, and with larger ones the two ends take turns.
  static constexpr std::uint64_t kPieceBytes = 192 << 10;
  static constexpr std::uint64_t kUncut = kMaxTableBytes;

  // A request for the rows of any shards. Each gets its own as the first part.
  struct Dealing {
    Request model;
    mvd_rows rows;  // checked
    std::vector<Flow> flows = {};
    std::uint64_t piece_bytes = kPieceBytes;  // about the most for a shard in one request
    std::function<void(std::size_t shard, std::uint64_t number)> take = {};
    std::shared_ptr<const void> memory = {};  // that the model points to
  };

  ShardedTable(const Cluster& cluster, std::string name, const Spec& spec,
               std::vector<Holding> holdings);

  [[nodiscard]] const Cluster& cluster() const { return cluster_; }
  [[nodiscard]] const std::vector<Holding>& holdings() const { return holdings_; }
  [[nodiscard]] std::size_t shards() const { return holdings_.size(); }

  // These send, and leave the replies to the exchange. A mapped shard's request runs at once.
  void post(Exchange& exchange, std::size_t shard, Request request, Exchange::Done done) const;
  void post(Exchange& exchange, const Dealing& dealing) const;
  // The shards in the order to post to: the mapped ones last, to work while the others do.
  [[nodiscard]] const std::vector<std::size_t>& order() const { return order_; }

  void run(const Dealing& dealing) const;
  // The same request on every shard; returns their numbers.
  std::vector<std::uint64_t> run_on_all(const Request& request) const;
  std::uint64_t run_on(std::size_t shard, const Request& request) const;

  // Of checked calls:
  [[nodiscard]] Dealing plan(const Call& call) const;
  [[nodiscard]] Dealing plan_step(const Call& call, const Method& method) const;

  // Gets or sets, as the call's verb says.
  void move_state(std::string_view part, std::uint64_t worker, const Call& call) const;
  void reset_state(const mvd_rows& rows) const;
  [[nodiscard]] std::uint64_t erase(const mvd_rows& keys) const;
  [[nodiscard]] std::uint64_t count_keys() const;
  [[nodiscard]] std::vector<std::uint64_t> sorted_keys() const;
  [[nodiscard]] Scan scan() const;

  // Also if a daemon cannot be asked.
  [[nodiscard]] bool is_removed() const;
  [[nodiscard]] std::uint64_t repairs() const;

 private:
  void post_window(Exchange& exchange, const Dealing& dealing, const mvd_rows& rows,
                   std::uint64_t position) const;

  const Cluster& cluster_;
  const std::vector<Holding> holdings_;
  std::vector<std::size_t> order_;
};

// The request's words and third part, for a step. Returns the memory that it points to.
std::shared_ptr<const void> describe_method(const Method& method, Request& request);

}  // namespace mvd::core
