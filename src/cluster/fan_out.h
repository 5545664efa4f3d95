#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "cluster/sharded_table.h"
#include "cluster/split.h"

namespace mvd::core {

// An operation on some rows, of which each shard gets its own.
struct ByRows {
  // Measured: smaller pieces cost system calls, and with larger ones the two ends take turns.
  static constexpr std::uint64_t kPieceBytes = 192 << 10;
  static constexpr std::uint64_t kUncut = kMaxTableBytes;

  // An array that goes to the shards with its rows, or comes back from them. If it has several
  // planes, a shard has them one after another.
  struct Array {
    bool is_output;
    std::vector<RowArray> planes;
  };

  mvd_rows rows;  // checked
  std::vector<Array> arrays;
  // The operation for a shard's rows, with its part of each array.
  std::function<Operation(const mvd_rows&, std::span<std::byte* const>)> make;
  std::uint64_t piece_bytes = kPieceBytes;  // about the most for a shard in one request
};

// One operation on a sharded table, as any number of operations on its shards.
class FanOut {
 public:
  FanOut(const ShardedTable& table, Exchange& exchange, Table::Done done);

  [[nodiscard]] const ShardedTable& table() const { return table_; }

  // What they come to is added up, unless there is a `take` for it.
  using Take = std::function<void(std::size_t shard, std::uint64_t number)>;
  void post(std::size_t shard, const Operation& operation, Take take = nullptr);
  void post_to_all(const Operation& operation, const Take& take = nullptr);
  void post(const ByRows& operation, const Take& take = nullptr);

  // Once all have succeeded, runs `merge`. It keeps alive what they point to.
  void then(std::function<void()> merge);
  // No more will be posted.
  void close();

  // For an operation of several round trips: waits for those posted before it, and calls `work`,
  // which returns what it comes to.
  void run_alone(const std::function<std::uint64_t()>& work);

  // Calls `post` with a fan-out on an exchange of its own, and waits for it.
  static void run(const ShardedTable& table, const std::function<void(FanOut&)>& post);

 private:
  struct Progress;

  void post_piece(const ByRows& operation, const mvd_rows& rows, std::uint64_t position,
                  const Take& take);

  const ShardedTable& table_;
  Exchange& exchange_;
  const std::shared_ptr<Progress> progress_;
};

// The operations that are more than a split by rows, in sharded_bags.cpp and sharded_functions.cpp.
void split(FanOut& shards, const op::Pool& pool);
void split(FanOut& shards, const op::PoolStep& step);
void split(FanOut& shards, const op::GetColumns& get);
void split(FanOut& shards, const op::Reduce& reduce);
void split(FanOut& shards, const op::Update& update);

// For a maximum's gradients, which are stepped by rows.
void split(FanOut& shards, const op::Step& step);

}  // namespace mvd::core
