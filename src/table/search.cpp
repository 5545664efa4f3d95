// A pass over the rows where they lie only estimates their scores. A row that may be among the best
// is then read again with its key, and scored by itself. So a result does not depend on the
// threads, the shards or the other queries.
#include "table/search.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/threads.h"
#include "matrix/blis.h"
#include "ops/scores.h"

namespace mvd::core {
namespace {

constexpr double kWorst = -std::numeric_limits<double>::infinity();
// Measured: from here on, a matrix product beats a pass for each.
constexpr std::size_t kManyQueries = 4;

bool is_better(const Match& a, const Match& b) {
  return a.score != b.score ? a.score > b.score : a.name < b.name;
}

// The best of the rows that it is offered, for one query.
class Best {
 public:
  explicit Best(std::size_t wanted) : wanted_(wanted) {}

  [[nodiscard]] double least() const { return worst_ ? worst_->score : kWorst; }
  [[nodiscard]] std::vector<Match>& held() { return held_; }

  // Trimming only at twice as many costs a constant for each, however many are wanted.
  void offer(const Match& match) {
    if (worst_ && !is_better(match, *worst_)) return;
    held_.push_back(match);
    if (held_.size() < 2 * wanted_) return;
    std::ranges::nth_element(held_, held_.begin() + static_cast<std::ptrdiff_t>(wanted_) - 1,
                             is_better);
    held_.resize(wanted_);
    worst_ = held_.back();
  }

 private:
  std::size_t wanted_;
  std::vector<Match> held_;
  std::optional<Match> worst_;
};

// One thread's share.
template <class T>
class Searcher {
 public:
  Searcher(const Execution& on, const op::Search& asked)
      : on_(on),
        asked_(asked),
        cols_(on.shard.spec().cols),
        queries_(Dense::row_major(on.shard.spec().type, asked.queries.data(), asked.wanted.size(),
                                  cols_)),
        best_(asked.wanted.begin(), asked.wanted.end()),
        query_squares_(queries_.rows),
        row_(cols_) {
    square_norms(queries_.type, queries_.data, queries_.rows, cols_, bytes(query_squares_));
  }

  [[nodiscard]] std::vector<Best>& best() { return best_; }

  void search(RowRange rows) {
    constexpr std::uint64_t kMostProducts = 256 << 10;
    const std::uint64_t step = std::max<std::uint64_t>(1, kMostProducts / rows.count);
    factors_.resize(rows.count, 1);
    terms_.resize(rows.count, 0);
    for (std::uint64_t first = 0; first < queries_.rows; first += step) {
      const Dense some = queries_.row_range(first, std::min(step, queries_.rows - first));
      values_.resize(some.rows * rows.count);
      const auto estimate = [&](const std::byte* found) {
        const Dense tile = Dense::row_major(some.type, found, rows.count, cols_);
        has_many() ? estimate_together(some, tile) : score_each(some, tile);
      };
      scan_rows(on_.shard, rows, on_.caller, std::cref(estimate));
      for (std::uint64_t i = 0; i < some.rows; ++i)
        offer(first + i, rows, &values_[i * rows.count]);
    }
  }

 private:
  static std::byte* bytes(const Buffer<T>& values) {
    return reinterpret_cast<std::byte*>(values.data());
  }
  [[nodiscard]] bool has_many() const { return queries_.rows >= kManyQueries; }

  void score_each(const Dense& queries, const Dense& tile) {
    for (std::uint64_t i = 0; i < queries.rows; ++i) {
      score_rows(tile.type, asked_.metric, queries.row_range(i, 1).data, tile.data, tile.rows,
                 cols_, bytes(values_) + i * tile.rows * sizeof(T));
    }
  }

  void estimate_together(const Dense& queries, const Dense& tile) {
    squares_.resize(tile.rows);
    square_norms(tile.type, tile.data, tile.rows, cols_, bytes(squares_));
    multiply(1, queries, tile.t(), 0,
             Dense::row_major(tile.type, values_.data(), queries.rows, tile.rows), 1);
    T largest = 0;
    for (std::uint64_t i = 0; i < tile.rows; ++i) {
      largest = std::max(largest, squares_[i]);
      if (asked_.metric == MVD_METRIC_COSINE)
        factors_[i] = squares_[i] != 0 ? 1 / std::sqrt(squares_[i]) : 0;
      if (asked_.metric == MVD_METRIC_DISTANCE)
        std::tie(factors_[i], terms_[i]) = std::pair(2, -squares_[i]);
    }
    largest_norm_ = std::sqrt(largest);
  }

  // How far a score may lie above its estimate. That of a distance also lacks the query's square.
  [[nodiscard]] double slack_for(std::uint64_t query) const {
    if (!has_many()) return 0;
    const double error = 2 * static_cast<double>(cols_ + 8) * std::numeric_limits<T>::epsilon();
    const double norm = std::sqrt(query_squares_[query]);
    if (asked_.metric == MVD_METRIC_COSINE) return error * norm;
    if (asked_.metric == MVD_METRIC_DOT) return error * norm * largest_norm_;
    return error * std::pow(norm + largest_norm_, 2) - query_squares_[query];
  }

  void offer(std::uint64_t query, RowRange rows, const T* values) {
    Best& best = best_[query];
    const double slack = slack_for(query);
    const Estimates estimates = {reinterpret_cast<const std::byte*>(values), bytes(factors_),
                                 bytes(terms_), rows.count};
    for (std::size_t at = 0;
         (at = next_not_below(queries_.type, estimates, at, best.least() - slack)) < rows.count;
         ++at) {
      if (!read_named_row(on_.shard, rows.first + at, on_.caller, bytes(row_), match_.name))
        continue;
      // A shard may have rows that its table has not.
      if (!on_.shard.is_keyed() && match_.name.word >= asked_.table_rows) continue;
      T score = 0;
      score_rows(queries_.type, asked_.metric, queries_.row_range(query, 1).data, bytes(row_), 1,
                 cols_, reinterpret_cast<std::byte*>(&score));
      match_.score = std::isnan(score) ? kWorst : score;
      best.offer(match_);
    }
  }

  const Execution& on_;
  const op::Search& asked_;
  const std::size_t cols_;
  const Dense queries_;
  std::vector<Best> best_;
  Buffer<T> query_squares_;
  Buffer<T> row_;
  Match match_;
  // Of the latest tile.
  Buffer<T> values_, factors_, terms_, squares_;
  double largest_norm_ = 0;
};

template <class T>
Matches search_as(const Execution& on, const op::Search& asked) {
  const std::uint64_t queries = asked.wanted.size();
  const std::uint64_t row_bytes = on.shard.layout().row_bytes;
  // A tile stays in the L2 cache, unless that would leave too few rows for a product to be fast.
  constexpr std::uint64_t kWideRows = 240;
  const bool takes_products = queries >= kManyQueries && row_bytes <= kMaxRecordBytes;
  const std::uint64_t tile = takes_products
                                 ? std::max(kPartBytes / row_bytes, kWideRows)
                                 : std::clamp<std::uint64_t>(kPartBytes / 4 / row_bytes, 1, 1024);
  const std::uint64_t rows = rows_to_scan(on.shard);
  const unsigned threads = on.threads.for_bytes(rows * row_bytes * (queries / 8 + 1));
  std::vector<std::vector<Best>> shares(threads);
  std::atomic<std::uint64_t> next = 0;
  run_parts(threads, threads, [&](std::size_t share) {
    const std::uint64_t step =
        std::max<std::uint64_t>(1, 4 * kPartBytes / (tile * row_bytes)) * tile;
    Searcher<T> searcher(on, asked);
    for (std::uint64_t first = 0; (first = next.fetch_add(step)) < rows;) {
      for (const std::uint64_t end = std::min(first + step, rows); first < end; first += tile)
        searcher.search({first, std::min(tile, end - first)});
    }
    shares[share] = std::move(searcher.best());
  });
  Matches all(queries);
  for (std::size_t query = 0; query < queries; ++query) {
    for (std::vector<Best>& share : shares)
      std::ranges::move(share[query].held(), std::back_inserter(all[query]));
    keep_best(all[query], asked.wanted[query]);
  }
  return all;
}

template <class T>
T take(std::span<const std::byte>& packed) {
  T value{};
  if (packed.size() < sizeof value) fail(MVD_MISMATCH, "the result of a search is cut short");
  std::memcpy(&value, packed.data(), sizeof value);
  packed = packed.subspan(sizeof value);
  return value;
}

}  // namespace

Matches search(const Execution& on, const op::Search& asked) {
  on.shard.count(Verb::kGet, rows_to_scan(on.shard), on.caller);
  return visit_floating(on.shard.spec().type, [&]<class T>(T) { return search_as<T>(on, asked); });
}

// A key that is erased and inserted again may have been met in two rows.
void keep_best(std::vector<Match>& matches, std::size_t count) {
  std::ranges::sort(matches, is_better);
  std::set<RowName> seen;
  std::erase_if(matches, [&](const Match& match) {
    return seen.size() == count || !seen.insert(match.name).second;
  });
}

std::uint64_t pack_matches(const Spec& spec, const Matches& matches, std::span<std::byte> packed) {
  PackedKeys all;
  const auto put = [&](auto value) { all.append(std::as_bytes(std::span(&value, 1))); };
  for (const std::vector<Match>& some : matches) {
    put(std::uint64_t{some.size()});
    for (const auto& [score, name] : some) {
      put(score);
      put(name.word);
      if (spec.has_strings()) pack_string(name.text, all);
    }
  }
  if (all.size() <= packed.size()) std::ranges::copy(all, packed.begin());
  return all.size();
}

void unpack_matches(const Spec& spec, std::span<const std::byte> packed, Matches& matches) {
  for (std::vector<Match>& some : matches) {
    for (auto count = take<std::uint64_t>(packed); count > 0; --count) {
      Match& match = some.emplace_back(Match{take<double>(packed), {}});
      match.name.word = take<std::uint64_t>(packed);
      if (spec.has_strings()) match.name.text = take_string(packed);
    }
  }
}

std::uint64_t room_for_matches(const Spec& spec, const op::Search& asked) {
  constexpr std::uint64_t kLongKeyBytes = 240;
  return asked.wanted.size() * sizeof(std::uint64_t) +
         std::reduce(asked.wanted.begin(), asked.wanted.end(), std::uint64_t{0}) *
             (2 * sizeof(double) + (spec.has_strings() ? kLongKeyBytes : 0));
}

}  // namespace mvd::core
