// A table finds as many more rows as a query excludes, and those are dropped here.
#include "search.h"

#include <cmath>
#include <set>

#include "base/error.h"
#include "call_keys.h"
#include "products.h"
#include "table/copies.h"
#include "table/search.h"

namespace mvd::client {
namespace {

using core::Dense;
using core::fail;

class Search {
 public:
  Search(const core::Table& table, const mvd_query& query, const Dense& scores)
      : table_(table),
        spec_(table_.spec()),
        scores_(scores),
        metric_(query.metric),
        vectors_(spec_.type, scores.rows, spec_.cols),
        excluded_(scores.rows) {
    if (metric_ < MVD_METRIC_DOT || metric_ > MVD_METRIC_DISTANCE)
      fail(MVD_INVALID, "the metric {} is unknown", metric_);
    check_fit(scores, "the matrix of scores", spec_.type, scores.rows, scores.cols);
    CallKeys keys;
    if (query.keys.form == MVD_ROWS_ALL) {
      const Dense given = core::checked_dense(query.vectors, "the matrix of queries");
      check_fit(given, "the matrix of queries", spec_.type, given.rows, spec_.cols);
      check_fit(scores, "the matrix of scores", spec_.type, given.rows, scores.cols);
      core::copy(given, *vectors_);
    } else if (query.vectors.data != nullptr) {
      fail(MVD_INVALID, "a query has vectors or keys, and not both");
    } else {
      look_up(keys(query.keys));
    }
    if (query.excluded.form != MVD_ROWS_ALL) exclude(keys(query.excluded), query.excluded_offsets);
    if (metric_ == MVD_METRIC_COSINE)
      core::visit_floating(spec_.type, [&]<class T>(T) { normalise<T>(); });
  }

  core::KeyList run() const {
    const std::uint64_t k = scores_.cols;
    std::vector<std::uint64_t> wanted;
    wanted.reserve(excluded_.size());
    for (const std::set<core::RowName>& names : excluded_) wanted.push_back(k + names.size());
    core::Matches matches(scores_.empty() ? 0 : wanted.size());
    if (!matches.empty())
      table_.search({metric_, spec_.rows, {vectors_->data, vectors_->span_bytes()}, wanted, {}},
                    matches);
    core::PackedKeys packed;
    for (std::size_t query = 0; query < matches.size(); ++query) {
      std::vector<core::Match>& found = matches[query];
      std::erase_if(found,
                    [&](const core::Match& each) { return excluded_[query].contains(each.name); });
      if (found.size() < k) {
        fail(MVD_INVALID, "table '{}' has {} rows{}, fewer than the {} asked for", table_.name(),
             found.size(), excluded_[query].empty() ? "" : " that are not left out", k);
      }
      for (std::size_t place = 0; place < k; ++place) {
        const auto& [score, name] = found[place];
        pack_key(spec_,
                 spec_.has_strings() ? core::StringKey{name.text, name.word}.id() : name.word,
                 packed);
        const double shown = metric_ == MVD_METRIC_DISTANCE ? std::sqrt(std::abs(score)) : score;
        core::visit_floating(
            spec_.type, [&]<class T>(T) { scores_.at<T>(query, place) = static_cast<T>(shown); });
      }
    }
    return {spec_, std::move(packed)};
  }

 private:
  [[nodiscard]] core::RowName name_of(std::uint64_t id) const {
    return {spec_.has_strings() ? std::string(core::string_key(id).text) : "", word_of(spec_, id)};
  }

  void look_up(const mvd_rows& keys) {
    check_fit(scores_, "the matrix of scores", spec_.type, table_.check_rows(keys), scores_.cols);
    table_.check_ids(keys);
    const core::RowCopies rows = copy_rows(table_, keys);
    for (std::size_t i = 0; i < keys.count; ++i) {
      if (rows.is_absent(i))
        fail(MVD_NOT_FOUND, "table '{}' has no key {}", table_.name(),
             core::shown_id(keys, core::id_at(keys, i)));
      excluded_[i].insert(name_of(core::id_at(keys, i)));
    }
    std::copy_n(rows[0], vectors_->span_bytes(), vectors_->data);
  }

  void exclude(const mvd_rows& ids, const mvd_rows& offsets) {
    if (table_.check_rows(ids) > core::kMaxStepIds)
      fail(MVD_LIMIT, "{} ids to exclude are past the limit of {}", ids.count, core::kMaxStepIds);
    table_.check_ids(ids);
    core::check_optional_list(offsets, "the offsets of the excluded ids");
    if (offsets.count != excluded_.size() + 1) {
      fail(MVD_INVALID, "{} queries need {} offsets of their excluded ids, but there are {}",
           excluded_.size(), excluded_.size() + 1, offsets.count);
    }
    core::check_offsets(offsets, ids.count, "the offsets of the excluded ids", "ids");
    for (std::size_t query = 0; query < excluded_.size(); ++query) {
      for (std::uint64_t at = core::id_at(offsets, query); at < core::id_at(offsets, query + 1);
           ++at)
        excluded_[query].insert(name_of(core::id_at(ids, at)));
    }
  }

  template <class T>
  void normalise() const {
    for (std::uint64_t query = 0; query < vectors_->rows; ++query) {
      const std::span values(&vectors_->at<T>(query, 0), spec_.cols);
      long double squares = 0;
      for (const long double value : values) squares += value * value;
      const long double norm = squares != 0 ? std::sqrt(squares) : 1;
      for (T& value : values) value = static_cast<T>(value / norm);
    }
  }

  const core::Table& table_;
  const core::Spec& spec_;
  const Dense scores_;
  const mvd_metric metric_;
  const core::OwnedDense vectors_;
  std::vector<std::set<core::RowName>> excluded_;
};

}  // namespace

core::KeyList search(const TableHandle& table, const mvd_query& query, const Dense& scores) {
  table.table().check_current();
  if (query.keys.form == MVD_ROWS_ALL) return Search(table.table(), query, scores).run();
  return Search(*table.steady_table(), query, scores).run();
}

}  // namespace mvd::client
