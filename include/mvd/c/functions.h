/* Functions that run where a table's rows are. Part of <mvd/mvd.h>, whose rules apply. */
#ifndef MVD_C_FUNCTIONS_H_
#define MVD_C_FUNCTIONS_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <mvd/c/table.h>

#ifdef __cplusplus
extern "C" {
#endif

/* docs/functions.md lists the functions. As with mvd_get and mvd_add, the whole call is checked
 * first, each record is read or changed atomically, and the batch is not atomic. In a keyed table,
 * mvd_all_rows() is the keys that it has, in rising order. */

/* These store a number for all the rows together, and one for each. A function of two rows, such as
 * "dot", pairs `rows` with as many `others`; for the rest, `others` is NULL. */
MVD_API mvd_status mvd_reduce_rows(mvd_table* table, const char* function, mvd_rows rows,
                                   const mvd_rows* others, double* result);
MVD_API mvd_status mvd_reduce_each_row(mvd_table* table, const char* function, mvd_rows rows,
                                       const mvd_rows* others, double* results, size_t count);

/* mvd_get of just these columns, which are selected as rows are: in any order, with any repeats. */
MVD_API mvd_status mvd_get_columns(mvd_table* table, mvd_rows rows, mvd_rows columns, mvd_type type,
                                   void* values, size_t count);

/* What an update computes from. Make one with the functions below. */
typedef struct mvd_argument {
  int32_t form;
  mvd_type type;
  mvd_rows rows;
  const void* values;
  size_t count;
  double number;
} mvd_argument;
enum { MVD_ARGUMENT_NUMBER = 1, MVD_ARGUMENT_ROWS = 2, MVD_ARGUMENT_VALUES = 3 };

static inline mvd_argument mvd_of_number(double number) {
  const mvd_argument argument = {MVD_ARGUMENT_NUMBER, 0, {0, 0, 0, NULL}, NULL, 0, number};
  return argument;
}
/* Rows of the same table, one for each that is updated. */
static inline mvd_argument mvd_of_rows(mvd_rows rows) {
  const mvd_argument argument = {MVD_ARGUMENT_ROWS, 0, rows, NULL, 0, 0};
  return argument;
}
/* One for each element that is updated. */
static inline mvd_argument mvd_of_values(mvd_type type, const void* values, size_t count) {
  const mvd_argument argument = {MVD_ARGUMENT_VALUES, type, {0, 0, 0, NULL}, values, count, 0};
  return argument;
}

typedef struct mvd_update_options {
  uint32_t size;
  mvd_rows columns; /* default all; a repeated one is updated again */
  uint64_t seed;    /* for "uniform" and "normal" */
} mvd_update_options;

/* Sets each element of the rows to function(arguments). With one argument too few, the row itself
 * is the first. The rows are updated in order, so a later one sees what became of an earlier one.
 * Other rows are read just before, and the row itself as part of its update: no change to it is
 * lost. `options` may be NULL. */
MVD_API mvd_status mvd_update_rows(mvd_table* table, const char* function, mvd_rows rows,
                                   const mvd_argument* arguments, size_t argument_count,
                                   const mvd_update_options* options);

/* The two calls below run the caller's function on the calling thread, in order. It returns 0 to go
 * on; anything else ends the call with MVD_CANCELLED. */

/* In a table of strings, the key that such a function's id stands for, until the function returns.
 * No other number may be passed. */
MVD_API mvd_string mvd_string_of_id(uint64_t id);

/* Gets copies of some consecutive rows of the selection. */
typedef int (*mvd_row_reader)(void* context, const uint64_t* ids, const void* values, size_t rows);
MVD_API mvd_status mvd_visit_rows(mvd_table* table, mvd_rows rows, mvd_type type,
                                  mvd_row_reader reader, void* context);

/* Changes a copy of one row, or of a part of one over 64 KiB, which then replaces its records.
 * The row is locked meanwhile, so the function must be brief and must not call mvd. Over TCP it is
 * not locked, and the function is called again if the row has changed meanwhile. */
typedef int (*mvd_row_writer)(void* context, uint64_t id, uint64_t first_column, void* values,
                              size_t count);
MVD_API mvd_status mvd_transform_rows(mvd_table* table, mvd_rows rows, mvd_type type,
                                      mvd_row_writer writer, void* context);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* MVD_C_FUNCTIONS_H_ */
