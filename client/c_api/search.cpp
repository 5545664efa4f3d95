// The exported functions for searches.
#include "search.h"
#include "c_api/boundary.h"

using namespace mvd::client;
namespace core = mvd::core;

namespace {

mvd_query query_of(const mvd_query* query) {
  return read_struct(&required(query, "pointer to the query"), "mvd_query");
}

}  // namespace

mvd_status mvd_search(mvd_table* table, const mvd_query* query, mvd_matrix scores, uint64_t* ids,
                      size_t id_count) {
  return guarded([&] {
    const core::Dense out = core::checked_dense(scores, "the matrix of scores");
    table_of(table).table().check_key_type(mvd_range(0, 1));
    if (id_count != out.rows * out.cols)
      fail(MVD_INVALID, "{} x {} scores need as many ids, but there are {}", out.rows, out.cols,
           id_count);
    if (id_count > 0 && core::is_null_or_misaligned(ids, sizeof *ids))
      fail(MVD_INVALID, "the pointer to the ids is null or misaligned");
    std::ranges::copy(search(table_of(table), query_of(query), out).ids(), ids);
  });
}

mvd_status mvd_search_strings(mvd_table* table, const mvd_query* query, mvd_matrix scores,
                              mvd_string_list** keys) {
  return create(keys, [&] {
    table_of(table).table().check_key_type(mvd_strings(nullptr, 0));
    return new mvd_string_list(search(table_of(table), query_of(query),
                                      core::checked_dense(scores, "the matrix of scores")));
  });
}

mvd_status mvd_top_k(mvd_table* table, mvd_matrix queries, mvd_matrix scores, uint64_t* ids,
                     size_t id_count) {
  mvd_query query = {};
  query.size = sizeof query;
  query.vectors = queries;
  return mvd_search(table, &query, scores, ids, id_count);
}
