// A pass over the rows where they lie only estimates their scores. A row that may be among the best
// is then read again with its key, and scored by itself. So a result does not depend on the
// threads, the shards or the other queries.
#include "table/search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <set>

#include "base/buffer.h"
#include "base/error.h"
#include "base/threads.h"
#include "ops/scores.h"

namespace mvd::core {
namespace {

constexpr double kWorst = -std::numeric_limits<double>::infinity();
// Measured: from here on, screening beats a pass for each.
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

  // Trimming only at twice as many costs little for each, however many are wanted.
  void offer(const Match& match) {
    if (worst_ && !is_better(match, *worst_)) return;
    held_.push_back(match);
    if (held_.size() < 2 * wanted_) return;
    keep_best(held_, wanted_);  // a key that has moved to another row may have been met twice
    if (held_.size() == wanted_) worst_ = held_.back();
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
        best_(asked.wanted.begin(), asked.wanted.end()),
        query_squares_(best_.size()),
        slack_(best_.size(), 0),
        row_(cols_) {
    if (!has_many()) return;
    square_norms(type(), query(0), best_.size(), cols_, bytes(query_squares_));
    panels_.resize((best_.size() + kPanel - 1) / kPanel * kPanel * cols_, 0);
    for (std::size_t i = 0; i < best_.size(); ++i) {
      for (std::size_t col = 0; col < cols_; ++col)
        std::memcpy(&panels_[(i / kPanel * cols_ + col) * kPanel + i % kPanel],
                    query(i) + col * sizeof(T), sizeof(T));
    }
  }

  [[nodiscard]] std::vector<Best>& best() { return best_; }

  void search(RowRange rows) {
    for (std::size_t first = 0; first < best_.size(); first += kPanel) {
      const auto estimate = [&](const std::byte* tile) {
        candidates_.clear();
        has_many() ? screen(first, tile, rows.count) : score_each(tile, rows.count);
      };
      scan_rows(on_.shard, rows, on_.caller, std::cref(estimate));
      for (const Candidate& each : candidates_)
        offer(first + each.query, rows.first + each.row, each.estimate);
    }
  }

 private:
  static constexpr std::size_t kPanel = kPanelBytes / sizeof(T);

  static std::byte* bytes(auto& values) { return reinterpret_cast<std::byte*>(values.data()); }
  [[nodiscard]] mvd_type type() const { return on_.shard.spec().type; }
  [[nodiscard]] bool has_many() const { return best_.size() >= kManyQueries; }
  [[nodiscard]] const std::byte* query(std::size_t i) const {
    return &asked_.queries[i * cols_ * sizeof(T)];
  }
  [[nodiscard]] bool is_zero(const std::byte* tile, std::size_t row) const {
    const T* const values = reinterpret_cast<const T*>(tile) + row * cols_;
    return std::all_of(values, values + cols_, [](T value) { return value == 0; });
  }
  [[nodiscard]] double least_for(std::size_t i) const { return best_[i].least() - slack_[i]; }

  void score_each(const std::byte* tile, std::size_t count) {
    values_.resize(count);
    for (std::uint32_t i = 0; i < best_.size(); ++i) {
      score_rows(type(), asked_.metric, query(i), tile, count, cols_, bytes(values_));
      const T least = static_cast<T>(least_for(i));
      const auto may_do = [least](T score) { return !(score < least); };
      const T* const scores = values_.data();
      for (const T* at = scores; (at = std::find_if(at, scores + count, may_do)) < scores + count;
           ++at)
        candidates_.push_back({static_cast<std::uint32_t>(at - scores), i, *at});
    }
  }

  void screen(std::size_t first, const std::byte* tile, std::size_t count) {
    values_.resize(count);
    square_norms(type(), tile, count, cols_, bytes(values_));
    factors_.resize(count, asked_.metric == MVD_METRIC_DISTANCE ? 2 : 1);
    terms_.resize(count, 0);
    T largest = 0;
    for (std::size_t i = 0; i < count; ++i) {
      largest = std::max(largest, values_[i]);
      // A NaN passes every screen, and so gets its exact score.
      if (asked_.metric == MVD_METRIC_COSINE) {
        factors_[i] = has_usual_square(values_[i]) ? 1 / std::sqrt(values_[i])
                      : is_zero(tile, i)           ? 0
                                                   : std::numeric_limits<T>::quiet_NaN();
      }
      if (asked_.metric == MVD_METRIC_DISTANCE) terms_[i] = -values_[i];
    }
    const std::size_t queries = std::min(kPanel, best_.size() - first);
    const double underflow = static_cast<double>(cols_) * std::numeric_limits<T>::min();
    std::array<T, kPanel> least{};
    least.fill(std::numeric_limits<T>::infinity());
    for (std::size_t i = 0; i < queries; ++i) {
      slack_[first + i] = slack_for(query_squares_[first + i], std::sqrt(largest + underflow));
      least[i] = static_cast<T>(least_for(first + i));
    }
    screen_rows(type(),
                {bytes(panels_) + first * cols_ * sizeof(T), bytes(least), queries, tile, count,
                 cols_, bytes(factors_), bytes(terms_)},
                candidates_);
  }

  // How far a score may lie above its estimate. That of a distance also lacks the query's square.
  [[nodiscard]] double slack_for(double query_square, double row_norm) const {
    const double error = 2 * static_cast<double>(cols_ + 8) * std::numeric_limits<T>::epsilon();
    const double norm = std::sqrt(query_square);
    if (asked_.metric == MVD_METRIC_COSINE) return error * norm;
    if (asked_.metric == MVD_METRIC_DOT) return error * norm * row_norm;
    return error * (norm + row_norm) * (norm + row_norm) - query_square;
  }

  void offer(std::size_t i, std::uint64_t row, double estimate) {
    if (estimate < least_for(i) ||
        !read_named_row(on_.shard, row, on_.caller, bytes(row_), match_.name))
      return;
    // A shard may have rows that its table has not.
    if (!on_.shard.is_keyed() && match_.name.word >= asked_.table_rows) return;
    T score = 0;
    score_rows(type(), asked_.metric, query(i), bytes(row_), 1, cols_,
               reinterpret_cast<std::byte*>(&score));
    match_.score = std::isnan(score) ? kWorst : score;
    best_[i].offer(match_);
  }

  const Execution& on_;
  const op::Search& asked_;
  const std::size_t cols_;
  std::vector<Best> best_;
  Buffer<T> query_squares_;
  Buffer<T> panels_;
  std::vector<double> slack_;
  Buffer<T> row_;
  Match match_;
  // Of the latest tile.
  Buffer<T> values_, factors_, terms_;
  std::vector<Candidate> candidates_;
};

template <class T>
Matches search_as(const Execution& on, const op::Search& asked) {
  const std::uint64_t queries = asked.wanted.size();
  const std::uint64_t row_bytes = on.shard.layout().row_bytes;
  // A tile and the next stay in the L2 cache. Screening takes six rows at a time.
  const std::uint64_t fewest = queries >= kManyQueries && row_bytes <= kMaxRecordBytes ? 12 : 1;
  const std::uint64_t tile = std::clamp<std::uint64_t>(kPartBytes / 2 / row_bytes, fewest, 1024);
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
