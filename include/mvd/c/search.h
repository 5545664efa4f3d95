/* The rows that are most like a query. Part of <mvd/mvd.h>, whose rules apply. */
#ifndef MVD_C_SEARCH_H_
#define MVD_C_SEARCH_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <mvd/c/sparse.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t mvd_metric;
enum {
  MVD_METRIC_DOT = 0,     /* the largest dot products */
  MVD_METRIC_COSINE = 1,  /* the largest cosines; that with a vector of zeros is 0 */
  MVD_METRIC_DISTANCE = 2 /* the smallest Euclidean distances */
};

typedef struct mvd_query {
  uint32_t size;
  mvd_metric metric;
  /* One of these two: a dense row for each query; or an id or key for each, whose row is the query
   * and is left out of its result. A key that the table lacks gives MVD_NOT_FOUND. */
  mvd_matrix vectors;
  mvd_rows keys;
  /* Query q also leaves out those from position offsets[q] up to offsets[q + 1]; default none. */
  mvd_rows excluded;
  mvd_rows excluded_offsets;
} mvd_query;

/* For each query, the k best rows of the table, best first. The dense `scores` has a row for each
 * query, and k columns; `ids` gets as many ids or keys. The search is exact. Equal scores go to the
 * lower id, taken as unsigned, and a NaN counts as the worst. */
MVD_API mvd_status mvd_search(mvd_table* table, const mvd_query* query, mvd_matrix scores,
                              uint64_t* ids, size_t id_count);

/* The same for a table of strings. `keys` gets a new list. */
MVD_API mvd_status mvd_search_strings(mvd_table* table, const mvd_query* query, mvd_matrix scores,
                                      mvd_string_list** keys);

/* mvd_search for vectors, by their dot products. */
MVD_API mvd_status mvd_top_k(mvd_table* table, mvd_matrix queries, mvd_matrix scores, uint64_t* ids,
                             size_t id_count);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* MVD_C_SEARCH_H_ */
