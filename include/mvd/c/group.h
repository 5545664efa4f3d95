/* The ranks of a job. Part of <mvd/mvd.h>, whose rules apply. */
#ifndef MVD_C_GROUP_H_
#define MVD_C_GROUP_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <mvd/c/session.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Groups ---- */

typedef struct mvd_group mvd_group;

typedef struct mvd_join_options {
  uint32_t size;
  int32_t rank;
  int32_t ranks; /* how many ranks the group has; 0 takes both numbers from the launcher */
} mvd_join_options;

/* Claims a rank in the session's job and waits until all ranks have. `options` may be NULL. */
MVD_API mvd_status mvd_join(mvd_session* session, const mvd_join_options* options,
                            mvd_group** group);

/* Leaves the group: the others stop waiting for this rank. Ending without it counts as dying. */
MVD_API void mvd_group_close(mvd_group* group);

/* Closes the handle of a rank that could not do its work: the others get MVD_PEER_DIED. */
MVD_API void mvd_group_abandon(mvd_group* group);

MVD_API int32_t mvd_group_rank(const mvd_group* group);
MVD_API int32_t mvd_group_size(const mvd_group* group);

/* The same for all ranks, and for no other group of the job: for naming tables of their own. */
MVD_API uint64_t mvd_group_id(const mvd_group* group);

/* Waits for every rank that has not left; what they wrote before is then visible. After
 * MVD_TIMEOUT or MVD_CANCELLED this rank still counts as arrived, and the next call goes on
 * waiting at the same barrier. */
MVD_API mvd_status mvd_barrier(mvd_group* group, double timeout);

/* Each rank has this many clocks, numbered from 0. They start at 0 and count its ticks. */
#define MVD_CLOCKS 4

/* Advances this rank's clock by one, and never waits. */
MVD_API mvd_status mvd_tick(mvd_group* group, int32_t clock);

/* Waits until no rank is more than `staleness` ticks behind this one; what they wrote before those
 * ticks is then visible. It does not wait for a rank that has left or has retired from the clock,
 * and fails if it would wait for one that has died. */
MVD_API mvd_status mvd_await(mvd_group* group, int32_t clock, int64_t staleness, double timeout);

/* For a rank that has no more steps to take but stays in the group. It cannot be undone. */
MVD_API mvd_status mvd_retire(mvd_group* group, int32_t clock);

/* Stores how often `rank` has ticked. */
MVD_API mvd_status mvd_ticks(const mvd_group* group, int32_t clock, int32_t rank, uint64_t* ticks);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* MVD_C_GROUP_H_ */
