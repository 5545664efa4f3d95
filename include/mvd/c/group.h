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

/* Stores how many ranks this process's launcher started, or 0 with none. It needs no daemon. */
MVD_API mvd_status mvd_launched_ranks(int32_t* ranks);

/* Stores which of them this process is, or 0 with none. */
MVD_API mvd_status mvd_launched_rank(int32_t* rank);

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
MVD_API mvd_status mvd_clock_tick(mvd_group* group, int32_t clock);

/* Waits until no rank is more than `staleness` ticks behind this one; what they wrote before those
 * ticks is then visible. It does not wait for a rank that has left or has retired from the clock,
 * and fails if it would wait for one that has died. */
MVD_API mvd_status mvd_clock_wait(mvd_group* group, int32_t clock, int64_t staleness,
                                  double timeout);

/* For a rank that has no more steps to take but stays in the group. It cannot be undone. */
MVD_API mvd_status mvd_clock_retire(mvd_group* group, int32_t clock);

/* Stores how often `rank` has ticked. */
MVD_API mvd_status mvd_clock_ticks(const mvd_group* group, int32_t clock, int32_t rank,
                                   uint64_t* ticks);

/* ---- Collectives ---- */

/* Every rank makes the same collectives and barriers in the same order, one at a time.
 * - If the ranks disagree on a call, or one's arguments are invalid, it fails on all of them. No
 *   buffer has then changed, and the group works on.
 * - A rank that has died or left gives MVD_PEER_DIED, and one that keeps the others waiting for
 *   `timeout` gives MVD_TIMEOUT. After those, or MVD_CANCELLED, the buffer holds nothing of use and
 *   the rank's later collectives fail. */

typedef int32_t mvd_reduction;
enum {
  MVD_REDUCE_SUM = 0, /* integers wrap */
  MVD_REDUCE_MIN = 1, /* this and the next give NaN if any rank has one */
  MVD_REDUCE_MAX = 2,
  MVD_REDUCE_OR = 3 /* bitwise, for integers */
};

/* Replaces each element with the reduction of all ranks'. They are combined in order of rank, so
 * every rank gets the same bits in every run. */
MVD_API mvd_status mvd_allreduce(mvd_group* group, mvd_reduction reduction, mvd_type type,
                                 void* values, size_t count, double timeout);

MVD_API mvd_status mvd_broadcast(mvd_group* group, int32_t root, void* data, size_t bytes,
                                 double timeout);

/* This rank has its share in place, from byte `first` on, and gets all the others. The shares may
 * differ in size or be empty; they follow each other in order of rank, and fill the buffer. */
MVD_API mvd_status mvd_allgather(mvd_group* group, void* data, size_t bytes, size_t first,
                                 size_t own_bytes, double timeout);

/* ---- Snapshots ---- */

/* What a job needs in order to go on after `mvd run --restart` has started its ranks again. The
 * daemon holds a job's latest, in memory, until the job ends. */
typedef struct mvd_snapshot {
  uint32_t size;
  uint64_t version;   /* 1 or more, and the same on every rank; loading gives 0 if there is none */
  const void* global; /* rank 0's is saved, and every rank loads it */
  size_t global_bytes;
  const void* local; /* this rank's own */
  size_t local_bytes;
} mvd_snapshot;

/* A collective. The job's earlier snapshot is replaced only by a whole one. */
MVD_API mvd_status mvd_save_snapshot(mvd_group* group, const mvd_snapshot* snapshot,
                                     double timeout);

/* Set `snapshot->size` first. The parts are read-only and aligned to 64 bytes. They last until this
 * rank loads again, has saved again, or closes the group. In a job that forms several groups one
 * after another, the n-th since the job last started finds only what an n-th group saved. */
MVD_API mvd_status mvd_load_snapshot(mvd_group* group, mvd_snapshot* snapshot);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* MVD_C_GROUP_H_ */
