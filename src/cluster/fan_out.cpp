#include "cluster/fan_out.h"

#include <boost/container/small_vector.hpp>

#include "base/buffer.h"
#include "base/error.h"
#include "store/sharding.h"
#include "transport/exchange.h"

namespace mvd::core {
namespace {

std::uint64_t row_bytes_in(const ByRows::Array& array) {
  std::uint64_t bytes = 0;
  for (const RowArray& plane : array.planes) bytes += plane.row_bytes;
  return bytes;
}

// Throws if a shard's request or reply would be too large.
void check_piece(const ByRows& operation, const mvd_rows& rows) {
  std::uint64_t sent = Part::rows(rows).bytes();
  std::uint64_t returned = 0;
  for (const ByRows::Array& array : operation.arrays)
    (array.is_output ? returned : sent) += rows.count * row_bytes_in(array);
  check_frame_bytes(std::max(sent, returned));
}

// A shard's part of each array: in place if its rows are together there, and else a packed copy.
class ShardArrays {
 public:
  ShardArrays(const std::vector<ByRows::Array>& arrays, ShardRows rows) : rows_(std::move(rows)) {
    for (const ByRows::Array& array : arrays) {
      if (array.planes.size() == 1 && rows_.stretches.size() == 1) {
        const RowArray& whole = array.planes[0];
        places_.push_back(whole.data + rows_.stretches[0].position * whole.row_bytes);
        continue;
      }
      Copy& copy =
          copies_.emplace_back(Copy{Buffer<std::byte>(rows_.rows.count * row_bytes_in(array)), {}});
      std::byte* next = places_.emplace_back(copy.bytes.data());
      if (array.is_output) {
        copy.goes_to = array.planes;
      } else {
        for (const RowArray& plane : array.planes) next = rows_.gather(plane, next);
      }
    }
  }

  [[nodiscard]] const mvd_rows& rows() const { return rows_.rows; }
  [[nodiscard]] std::span<std::byte* const> places() const {
    return {places_.data(), places_.size()};
  }

  void scatter_outputs() const {
    for (const Copy& copy : copies_) {
      const std::byte* next = copy.bytes.data();
      for (const RowArray& plane : copy.goes_to) next = rows_.scatter(next, plane);
    }
  }

 private:
  struct Copy {
    Buffer<std::byte> bytes;
    std::vector<RowArray> goes_to;
  };

  const ShardRows rows_;
  boost::container::small_vector<std::byte*, 4> places_;
  std::vector<Copy> copies_;
};

}  // namespace

struct FanOut::Progress {
  void finish_one() {
    if (--unfinished > 0) return;
    if (merge) merge();
    if (done) done(total);
  }

  Table::Done done;
  std::function<void()> merge = {};
  std::size_t unfinished = 1;  // the posting itself counts, until close()
  std::uint64_t total = 0;
};

FanOut::FanOut(const ShardedTable& table, Exchange& exchange, Table::Done done)
    : table_(table),
      exchange_(exchange),
      progress_(std::make_shared<Progress>(Progress{std::move(done)})) {}

void FanOut::post(std::size_t shard, const Operation& operation, Take take) {
  ++progress_->unfinished;
  const bool has_no_gate = table_.spec().locking == MVD_HOGWILD;
  exchange_.admit((has_no_gate || !table_.gated().empty()) && writes(operation));
  try {
    table_.shards()[shard]->post_admitted(
        exchange_, operation,
        [progress = progress_, shard, take = std::move(take)](std::uint64_t number) {
          if (take) {
            take(shard, number);
          } else {
            progress->total += number;
          }
          progress->finish_one();
        });
  } catch (const Error&) {
    exchange_.note_failure();  // so that it waits for what has been sent
  }
}

void FanOut::post_to_all(const Operation& operation, const Take& take) {
  for (const std::size_t shard : table_.order()) post(shard, operation, take);
}

void FanOut::post_piece(const ByRows& operation, const mvd_rows& rows, std::uint64_t position,
                        const Take& take) {
  std::vector<ShardRows> all =
      split_rows(table_.spec(), table_.shards().size(), rows, position, !operation.arrays.empty());
  for (const ShardRows& own : all) check_piece(operation, own.rows);
  for (const std::size_t shard : table_.order()) {
    if (all[shard].rows.count == 0) continue;
    const auto arrays = std::make_shared<ShardArrays>(operation.arrays, std::move(all[shard]));
    post(shard, operation.make(arrays->rows(), arrays->places()),
         [arrays, take, total = &progress_->total](std::size_t from, std::uint64_t number) {
           arrays->scatter_outputs();
           take ? take(from, number) : static_cast<void>(*total += number);
         });
  }
}

void FanOut::post(const ByRows& operation, const Take& take) {
  const Spec& spec = table_.spec();
  const std::size_t shards = table_.shards().size();
  const mvd_rows rows =
      operation.rows.form == MVD_ROWS_ALL ? mvd_range(0, spec.rows) : operation.rows;
  const bool is_run = !has_ids(rows) && !table_.is_keyed();
  std::uint64_t row_bytes = is_run ? 0 : sizeof(std::uint64_t);
  for (const ByRows::Array& array : operation.arrays) row_bytes += row_bytes_in(array);
  // Of equal size, so that the daemon works on one for as long as the next is on its way.
  const std::uint64_t pieces =
      row_bytes == 0 ? 1 : rows.count / (operation.piece_bytes * shards / row_bytes + 1) + 1;
  const std::uint64_t most = (rows.count - 1) / pieces + 1;
  // A run is cut between blocks, so that the chunks of an array stay whole.
  const std::uint64_t unit = is_run ? Sharding(spec, shards).block_rows() : 1;
  for (std::uint64_t at = 0, count = 0; at < rows.count; at += count) {
    if (exchange_.has_failed()) {
      ++progress_->unfinished;  // the rest is left undone
      return;
    }
    count = std::min(rows.count - at, most + (0 - (rows.first + at + most)) % unit);
    post_piece(operation, slice_of(rows, at, count), at, take);
  }
}

void FanOut::then(std::function<void()> merge) { progress_->merge = std::move(merge); }

void FanOut::close() { progress_->finish_one(); }

void FanOut::run_alone(const std::function<std::uint64_t()>& work) {
  exchange_.await_all();
  progress_->total = work();
}

void FanOut::run(const ShardedTable& table, const std::function<void(FanOut&)>& post) {
  Exchange exchange(table.limit());
  FanOut shards(table, exchange, nullptr);
  post(shards);
  shards.close();
  exchange.finish();
}

}  // namespace mvd::core
