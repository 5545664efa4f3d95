/* The C interface of mvd, and all that libmvd exports. C++ programs include <mvd/mvd.hpp>.
 *
 * - A call that can fail returns a status. On failure it leaves its handle output alone, and
 *   mvd_last_error() names the cause. The library never prints and never ends the process.
 * - Threads may share any handle, except that closing one must not race with its use. Sessions,
 *   tables and views keep working in a forked child; groups and requests stay with the parent.
 * - Handles may be closed in any order, and closing NULL does nothing.
 * - A struct that begins with `size` may grow. Set `size` to its sizeof and zero what you do not
 *   use: zero always means the default.
 */
#ifndef MVD_MVD_H_
#define MVD_MVD_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MVD_API __attribute__((visibility("default")))

/* ---- Errors ---- */

typedef int32_t mvd_status;
enum {
  MVD_OK = 0,
  MVD_INVALID = 1,     /* a bad argument; nothing was changed */
  MVD_NOT_FOUND = 2,   /* no object has that name */
  MVD_MISMATCH = 3,    /* the object, group or daemon exists but is not as described */
  MVD_NO_MEMORY = 4,   /* the budget, /dev/shm, the cgroup or the machine has too little */
  MVD_READ_ONLY = 5,   /* a write through a handle that may only read */
  MVD_STALE = 6,       /* the table was removed, or its job or daemon is gone */
  MVD_TIMEOUT = 7,     /* a wait reached its deadline */
  MVD_CANCELLED = 8,   /* a wait was ended by mvd_session_cancel */
  MVD_UNAVAILABLE = 9, /* no daemon answers at the address */
  MVD_PEER_DIED = 10,  /* a rank of the group died */
  MVD_CONFLICT = 11,   /* another live process holds the rank or the address */
  MVD_LIMIT = 12,      /* a documented limit was passed */
  MVD_SYSTEM = 13      /* the operating system refused something */
};

/* Why this thread's latest failed call failed. Valid until its next failure. */
MVD_API const char* mvd_last_error(void);

/* The library's version, as "MAJOR.MINOR.PATCH". */
MVD_API const char* mvd_version(void);

/* Timeouts are in seconds. A negative one has already passed, and this one never does. */
#define MVD_FOREVER HUGE_VAL

/* ---- Sessions ---- */

typedef struct mvd_session mvd_session;

typedef struct mvd_connect_options {
  uint32_t size;
  uint32_t threads;    /* most threads in one call; default MVD_THREADS, else a share of the CPUs */
  const char* address; /* default MVD_ADDRESS, else the user's daemon, started if none runs */
  const char* job;     /* default MVD_JOB, else the launcher's job, else a job of its own */
  double timeout;      /* for the daemon, a locked row or a join; default MVD_TIMEOUT, else 60 */
} mvd_connect_options;

/* `options` may be NULL. */
MVD_API mvd_status mvd_connect(const mvd_connect_options* options, mvd_session** session);
MVD_API void mvd_session_close(mvd_session* session);

/* From cancel until resume, every wait of the session, its tables and its groups ends with
 * MVD_CANCELLED. Both may be called from a signal handler. */
MVD_API void mvd_session_cancel(mvd_session* session);
MVD_API void mvd_session_resume(mvd_session* session);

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

/* ---- Tables ---- */

typedef struct mvd_table mvd_table;

typedef int32_t mvd_type;
enum { MVD_F32 = 0, MVD_F64 = 1, MVD_I32 = 2, MVD_I64 = 3 };

typedef int32_t mvd_kind;
enum {
  MVD_MATRIX = 0, /* rows x cols; a row of up to 64 KiB is atomic */
  MVD_ARRAY = 1   /* `rows` elements, locked in chunks so that ranges are fast; `cols` is 1 */
};

typedef int32_t mvd_locking;
enum {
  MVD_LOCKED = 0, /* no lost update and no torn row, even when a writer is killed */
  MVD_HOGWILD = 1 /* no locks and no promise */
};

typedef int32_t mvd_lifetime;
enum {
  MVD_LIFETIME_DAEMON = 0, /* seen by every job, until it is removed or the daemon ends */
  MVD_LIFETIME_JOB = 1     /* seen by this job alone, and gone with its last process */
};

/* Initial values depend only on the seed, the row and the column. */
typedef int32_t mvd_init;
enum {
  MVD_INIT_CONSTANT = 0, /* init_a, so zero by default */
  MVD_INIT_UNIFORM = 1,  /* from init_a up to, but not including, init_b */
  MVD_INIT_NORMAL = 2    /* mean init_a, standard deviation init_b; floating-point tables only */
};

typedef struct mvd_table_spec {
  uint32_t size;
  mvd_kind kind;
  uint64_t rows;
  uint64_t cols;
  mvd_type type;
  mvd_locking locking;
  mvd_lifetime lifetime;
  mvd_init init;
  double init_a;
  double init_b;
  uint64_t seed;
} mvd_table_spec;

typedef int32_t mvd_access;
enum { MVD_ACCESS_WRITE = 0 /* and read */, MVD_ACCESS_READ = 1 };

/* Creates the table, or opens it if it exists; of several racing callers exactly one creates.
 * An existing table keeps its values, and must match in everything but the initial values. */
MVD_API mvd_status mvd_ensure(mvd_session* session, const char* name, const mvd_table_spec* spec,
                              mvd_table** table);
MVD_API mvd_status mvd_open(mvd_session* session, const char* name, mvd_access access,
                            mvd_table** table);

/* Frees the name and makes every handle stale. The memory goes with the last handle or view. */
MVD_API mvd_status mvd_remove(mvd_session* session, const char* name);

MVD_API void mvd_table_close(mvd_table* table);

/* Fills in how the table was created. Set `spec->size` first. */
MVD_API mvd_status mvd_table_describe(const mvd_table* table, mvd_table_spec* spec);

/* Which rows a call is about (for an array, which elements). Make one with the functions below. */
typedef struct mvd_rows {
  int32_t form;
  uint64_t count;
  uint64_t first;
  const void* ids;
} mvd_rows;
enum {
  MVD_ROWS_ALL = 0,
  MVD_ROWS_RANGE = 1,
  MVD_ROWS_I32 = 2,
  MVD_ROWS_I64 = 3,
  MVD_ROWS_U32 = 4,
  MVD_ROWS_U64 = 5
};

static inline mvd_rows mvd_all_rows(void) {
  const mvd_rows rows = {MVD_ROWS_ALL, 0, 0, NULL};
  return rows;
}
static inline mvd_rows mvd_range(uint64_t first, uint64_t count) {
  const mvd_rows rows = {MVD_ROWS_RANGE, count, first, NULL};
  return rows;
}
/* Ids count from 0, come in any order and may repeat. */
static inline mvd_rows mvd_ids32(const int32_t* ids, size_t count) {
  const mvd_rows rows = {MVD_ROWS_I32, count, 0, ids};
  return rows;
}
static inline mvd_rows mvd_ids64(const int64_t* ids, size_t count) {
  const mvd_rows rows = {MVD_ROWS_I64, count, 0, ids};
  return rows;
}
static inline mvd_rows mvd_unsigned_ids32(const uint32_t* ids, size_t count) {
  const mvd_rows rows = {MVD_ROWS_U32, count, 0, ids};
  return rows;
}
static inline mvd_rows mvd_unsigned_ids64(const uint64_t* ids, size_t count) {
  const mvd_rows rows = {MVD_ROWS_U64, count, 0, ids};
  return rows;
}

/* `values` holds `count` elements of the table's `type`: one row after another, in the order
 * asked for. The whole call is checked before any row is touched, so the ids must not change until
 * it returns. Each row is atomic and the batch is not: a call that ends in MVD_TIMEOUT,
 * MVD_CANCELLED or MVD_STALE may have done some of its rows.
 * Repeated ids are applied in order: adds accumulate and the last set wins. Integers wrap. */
MVD_API mvd_status mvd_get(mvd_table* table, mvd_rows rows, mvd_type type, void* values,
                           size_t count);
MVD_API mvd_status mvd_set(mvd_table* table, mvd_rows rows, mvd_type type, const void* values,
                           size_t count);
MVD_API mvd_status mvd_add(mvd_table* table, mvd_rows rows, mvd_type type, const void* values,
                           size_t count);

/* ---- Asynchronous calls ---- */

typedef struct mvd_request mvd_request;

/* These check their arguments, copy the ids and return. A session's requests run in the order
 * they were made, on a thread of the library's. `values` belongs to the request until it has
 * finished, and blocking calls do not wait for it. */
MVD_API mvd_status mvd_get_async(mvd_table* table, mvd_rows rows, mvd_type type, void* values,
                                 size_t count, mvd_request** request);
MVD_API mvd_status mvd_set_async(mvd_table* table, mvd_rows rows, mvd_type type, const void* values,
                                 size_t count, mvd_request** request);
MVD_API mvd_status mvd_add_async(mvd_table* table, mvd_rows rows, mvd_type type, const void* values,
                                 size_t count, mvd_request** request);

/* Returns the request's outcome, as often as asked. If `timeout` passes first, it returns MVD_OK
 * with `*finished` 0 and the request goes on. `finished` may be NULL with MVD_FOREVER. */
MVD_API mvd_status mvd_request_wait(mvd_request* request, double timeout, int* finished);

/* Waits for the request to finish, so that its buffer is free, and drops its outcome. */
MVD_API void mvd_request_close(mvd_request* request);

/* ---- Views ---- */

typedef struct mvd_view mvd_view;

/* The table's own memory, with no copy and no lock: a row read while it is written may be torn.
 * Only a hogwild table gives MVD_ACCESS_WRITE. A view outlives its table, session and daemon. */
MVD_API mvd_status mvd_view_open(mvd_table* table, mvd_access access, mvd_view** view);
MVD_API void mvd_view_close(mvd_view* view);

/* Row r starts r * stride elements after the data. */
MVD_API void* mvd_view_data(const mvd_view* view);
MVD_API size_t mvd_view_stride(const mvd_view* view);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* MVD_MVD_H_ */
