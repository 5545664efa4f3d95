/* Pooled lookups and steps on many tables in one call. Part of <mvd/mvd.h>, whose rules apply. */
#ifndef MVD_C_FEATURES_H_
#define MVD_C_FEATURES_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <mvd/c/group.h>
#include <mvd/c/table.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Bags of a table, and where their rows are. Features may share a table, a list of ids with its
 * weights, and a matrix. */
typedef struct mvd_feature {
  uint32_t size;
  mvd_type type; /* of `values` */
  mvd_table* table;
  /* Its offsets may pick any stretch of the ids. Winners count from the start of that. */
  const mvd_bags* bags;
  void* values;  /* the first bag's row: the result of a lookup, or the gradient of a step */
  size_t count;  /* how many elements there are from `values` on */
  size_t stride; /* how many elements after one bag's row the next starts; default the columns */
  const mvd_step_options* options; /* for a step; the same for all features of a table */
} mvd_feature;

/* mvd_pool of each. Threads take a table each, and each remote daemon is asked once. */
MVD_API mvd_status mvd_pool_features(const mvd_feature* features, size_t count);

/* mvd_pool_step of each, where a row takes one step for all the features that have it. Arguments,
 * gradients and the room for new keys are checked for every table before any is changed. */
MVD_API mvd_status mvd_step_features(const mvd_feature* features, size_t count);

typedef uint32_t mvd_group_step_flags;
enum {
  MVD_GROUP_STEP_AVERAGED = 1 /* every rank passes the same gradients, so none are exchanged */
};

/* A collective: mvd_step_features for the mean of the ranks' gradients, with the same bits in every
 * run. All ranks name the same tables in the same order, with the same options; one that has no
 * gradient for a table passes no bags. If any rank is refused, all are. When it returns, every rank
 * sees the new rows. */
MVD_API mvd_status mvd_group_step(mvd_group* group, const mvd_feature* features, size_t count,
                                  mvd_group_step_flags flags, double timeout);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* MVD_C_FEATURES_H_ */
