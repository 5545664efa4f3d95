#include "ops/functions/rewrite.h"

#include <algorithm>
#include <cstring>

#include "base/buffer.h"
#include "base/error.h"
#include "base/threads.h"
#include "ops/keyed.h"
#include "store/sharding.h"

namespace mvd::core {
namespace {

// One thread's share of an update.
class Rewriter {
 public:
  Rewriter(const Shard& shard, const Rewrite& rewrite, const Caller& caller)
      : shard_(shard),
        layout_(shard.layout()),
        rewrite_(rewrite),
        caller_(caller),
        size_(element_bytes(shard.spec().type)),
        fresh_(layout_.block_bytes) {
    values_.rounding = rewrite.rounding;
    const std::uint64_t most =
        std::min<std::uint64_t>(rewrite.rows.count() * layout_.row_bytes, layout_.block_bytes);
    for (std::size_t k = 0; k < rewrite.inputs.size(); ++k) {
      const double* const number = std::get_if<double>(&rewrite.inputs[k]);
      if (number == nullptr) continue;
      held_[k].resize(most);
      visit_type(shard.spec().type, [&]<class T>(T) {
        std::fill_n(reinterpret_cast<T*>(held_[k].data()), most / size_, static_cast<T>(*number));
      });
    }
  }

  // The bytes from `begin` to `end`, counted from the start of the row at `position`.
  void run_bytes(std::uint64_t position, std::uint64_t begin, std::uint64_t end) {
    const std::uint64_t id = rewrite_.rows[position];
    const std::uint64_t origin = !shard_.is_keyed() ? id * layout_.row_bytes : 0;
    for (std::uint64_t stop = 0; begin < end; begin = stop) {
      stop = cut_after(layout_, origin + begin, origin + end, kTileBytes) - origin;
      fetch_inputs(position, position * layout_.row_bytes + begin, stop - begin,
                   [&](std::uint64_t from, std::byte* to) {
                     const std::uint64_t start = from * layout_.row_bytes;
                     shard_.is_keyed() ? shard_.get(Ids{&from, 1}, to, caller_)
                                       : shard_.get(Run{start + begin, start + stop}, to, caller_);
                   });
      replace(id, begin, stop, [&](std::uint64_t at, std::size_t bytes, const std::byte* old) {
        rewrite_.compute(
            {id + at / layout_.row_bytes, at % layout_.row_bytes / size_, bytes / size_},
            inputs_at(at - begin, old), fresh_.data());
      });
    }
  }

  // `first` counts the update's elements before these.
  void run_columns(std::uint64_t position, const Columns& columns, std::uint64_t first) {
    const std::uint64_t id = rewrite_.rows[position];
    fetch_inputs(position, first * size_, columns.count() * size_,
                 [&](std::uint64_t from, std::byte* to) { columns.read(from, to, caller_); });
    if (columns.groups().empty()) {
      const std::uint64_t begin = columns[0] * size_;
      replace(id, begin, begin + columns.count() * size_,
              [&](std::uint64_t at, std::size_t bytes, const std::byte* old) {
                rewrite_.compute({id, at / size_, bytes / size_}, inputs_at(at - begin, old),
                                 fresh_.data());
              });
    }
    const bool is_whole = takes_whole_rows(shard_);
    for (const Columns::Group& group : columns.groups()) {
      replace(id, is_whole ? 0 : group.begin, is_whole ? layout_.row_bytes : group.end,
              [&](std::uint64_t at, std::size_t bytes, const std::byte* old) {
                std::memcpy(fresh_.data(), old, bytes);
                for (const std::size_t i : group.positions) {
                  std::byte* const cell = &fresh_[columns[i] * size_ - at];
                  alignas(8) std::array<std::byte, 8> before{};
                  std::memcpy(before.data(), cell, size_);
                  rewrite_.compute({id, columns[i], 1}, inputs_at(i * size_, before.data()), cell);
                }
              });
    }
  }

 private:
  // Before any lock or writer's slot is taken, since a read may need one of its own.
  template <class Read>
  void fetch_inputs(std::uint64_t position, std::uint64_t values_offset, std::size_t bytes,
                    const Read& read) {
    for (std::size_t k = 0; k < rewrite_.inputs.size(); ++k) {
      const Rewrite::Input& input = rewrite_.inputs[k];
      const auto* const rows = std::get_if<Selection>(&input);
      if (const auto* values = std::get_if<Rewrite::Values>(&input)) {
        sources_[k] = {values->data + values_offset, true};
      } else if (rows == nullptr) {
        sources_[k] = {held_[k].data(), false};
      } else if (is_same_key(shard_.spec(), (*rows)[position], rewrite_.rows[position])) {
        sources_[k] = {};
      } else {
        held_[k].resize(bytes);
        read((*rows)[position], held_[k].data());
        sources_[k] = {held_[k].data(), true};
      }
    }
  }

  [[nodiscard]] Mapper::Inputs inputs_at(std::size_t offset, const std::byte* old) const {
    Mapper::Inputs inputs{};
    for (std::size_t k = 0; k < inputs.size(); ++k)
      inputs[k] = sources_[k].data == nullptr
                      ? old
                      : sources_[k].data + (sources_[k].advances ? offset : 0);
    return inputs;
  }

  // For each block of those bytes of a row, and under its lock, fill(where, bytes, old ones) puts
  // the new ones in fresh_.
  template <class Fill>
  void replace(std::uint64_t id, std::uint64_t begin, std::uint64_t end, const Fill& unchecked) {
    // One value that is not finite would spoil the scale of its whole row.
    const auto fill = [&](std::uint64_t at, std::size_t bytes, const std::byte* old) {
      unchecked(at, bytes, old);
      if (layout_.codec.has_scales())
        check_fit(shard_, {reinterpret_cast<const float*>(fresh_.data()), bytes / size_});
    };
    if (shard_.is_keyed()) {
      const auto replace_row = [&](const Change& change) {
        fill(0, change.bytes, change.from[0]);
        std::memcpy(change.to[0], fresh_.data(), change.bytes);
      };
      return shard_.update(id, values_, rewrite_.inserts ? IfAbsent::kInsert : IfAbsent::kSkip,
                           caller_, std::cref(replace_row));
    }
    const std::uint64_t origin = id * layout_.row_bytes;
    Run computed{0, 0};
    const auto replace_chunk = [&](const Change& change) {
      if (change.offset >= computed.end) {
        computed = {change.offset, change.offset + change.held_bytes};
        fill(change.offset - origin, change.held_bytes, change.from[0]);
      }
      std::memcpy(change.to[0], &fresh_[change.offset - computed.begin], change.bytes);
    };
    shard_.update({origin + begin, origin + end}, values_, caller_, std::cref(replace_chunk));
  }

  struct Source {
    const std::byte* data;  // null for the row itself
    bool advances;          // unless it is one number, repeated
  };

  const Shard& shard_;
  const Layout& layout_;
  const Rewrite& rewrite_;
  const Caller& caller_;
  const std::size_t size_;
  PlaneSet values_ = RecordFormat(layout_).planes(RecordFormat::Values::kWith);
  Buffer<std::byte> fresh_;
  std::array<Buffer<std::byte>, Mapper::kMostInputs> held_;
  std::array<Source, Mapper::kMostInputs> sources_{};
};

// Whether the rows may be taken as one run of bytes, in any order.
bool is_one_run(const Rewrite& rewrite) {
  const Selection& rows = rewrite.rows;
  return rewrite.shape == Rewrite::kWholeRows && !rewrite.by_single_rows && rows.is_contiguous() &&
         std::ranges::all_of(rewrite.inputs, [&](const Rewrite::Input& input) {
           const auto* const from = std::get_if<Selection>(&input);
           if (from == nullptr) return true;
           const std::uint64_t apart =
               std::max((*from)[0], rows[0]) - std::min((*from)[0], rows[0]);
           return from->is_contiguous() && (apart == 0 || apart >= rows.count());
         });
}

}  // namespace

void check_fit(const Schema& table, std::span<const float> values) {
  if (const auto at = table.layout().codec.find_misfit(values.data(), values.size())) {
    fail(MVD_INVALID, "table '{}' holds {}, which has no room for {}", table.name(),
         type_name(table.spec().stored), values[*at]);
  }
}

void run_rewrite(const Shard& shard, const Rewrite& rewrite, const Caller& caller,
                 unsigned threads) {
  shard.count(Verb::kSet, rewrite.rows.count(), caller);
  const Selection& rows = rewrite.rows;
  const std::uint64_t row_bytes = shard.layout().row_bytes;
  if (rows.count() == 0 || (rewrite.shape == Rewrite::kColumns && rewrite.columns->count() == 0))
    return;
  if (is_one_run(rewrite)) {
    const std::vector edges =
        part_edges(shard.layout(), rows[0] * row_bytes, (rows[0] + rows.count()) * row_bytes);
    return run_parts(edges.size() - 1, rows.count() * row_bytes >= kParallelBytes ? threads : 1,
                     [&](std::size_t part) {
                       Rewriter(shard, rewrite, caller)
                           .run_bytes(0, edges[part] - edges[0], edges[part + 1] - edges[0]);
                     });
  }
  if (shard.is_keyed() && rewrite.inserts && (!shard.spec().evicts() || rows.count() > kMaxKeys)) {
    const mvd_rows keys = rows.all();
    // A range's keys differ, so one that is too long is refused before it is spelled out.
    if (!has_ids(keys)) shard.make_room(keys.count, keys.count, caller);
    check_room(shard, as_ids(keys), caller);
  }
  Rewriter rewriter(shard, rewrite, caller);
  for (std::uint64_t position = 0; position < rows.count(); ++position) {
    constexpr std::uint64_t kRowsAhead = 8;
    if (!shard.is_keyed() && position + kRowsAhead < rows.count())
      shard.expect_update({rows[position + kRowsAhead]});
    if (rewrite.shape == Rewrite::kWholeRows) {
      rewriter.run_bytes(position, 0, row_bytes);
    } else if (rewrite.shape == Rewrite::kColumns) {
      rewriter.run_columns(position, *rewrite.columns, position * rewrite.columns->count());
    } else {
      rewriter.run_columns(position,
                           Columns(shard, mvd_range(id_in_table(shard.spec(), rows[position]), 1)),
                           position);
    }
  }
}

}  // namespace mvd::core
