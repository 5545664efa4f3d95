/* Errors, types and sessions. Part of <mvd/mvd.h>, whose rules apply. */
#ifndef MVD_C_SESSION_H_
#define MVD_C_SESSION_H_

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
  MVD_STALE = 6,       /* the table was removed, its job is over, or its daemon was stopped */
  MVD_TIMEOUT = 7,     /* a wait reached its deadline */
  MVD_CANCELLED = 8,   /* the caller ended a wait */
  MVD_UNAVAILABLE = 9, /* no daemon answers at the address */
  MVD_PEER_DIED = 10,  /* a rank of the group died */
  MVD_CONFLICT = 11,   /* another live process holds the rank or the address */
  MVD_LIMIT = 12,      /* a documented limit was passed */
  MVD_SYSTEM = 13,     /* the operating system refused something */
  MVD_FULL = 14,       /* a keyed table has no room for the new keys */
  MVD_EXISTS = 15,     /* another object has the name */
  MVD_BAD_FILE = 16    /* a file is not what its format demands; nothing was loaded */
};

/* Why this thread's latest failed call failed. Valid until its next failure. */
MVD_API const char* mvd_last_error(void);

/* The library's version, as "MAJOR.MINOR.PATCH". */
MVD_API const char* mvd_version(void);

/* Timeouts are in seconds. A negative one has already passed, and this one never does. */
#define MVD_FOREVER HUGE_VAL

/* ---- Types ---- */

typedef int32_t mvd_type;
enum { MVD_F32 = 0, MVD_F64 = 1, MVD_I32 = 2, MVD_I64 = 3 };
enum { MVD_I8 = 4, MVD_U8 = 5, MVD_U32 = 6, MVD_U64 = 7 }; /* for mvd_allreduce */
enum { MVD_F16 = 8, MVD_BF16 = 9 };

/* The type of the buffers that go with a table. One of MVD_F16, MVD_BF16 or MVD_I8 is narrow: it
 * takes and gives MVD_F32, and rounds what it stores. docs/narrow.md says how. */
static inline mvd_type mvd_value_type(mvd_type table) {
  return table == MVD_F16 || table == MVD_BF16 || table == MVD_I8 ? (mvd_type)MVD_F32 : table;
}

/* ---- Sessions ---- */

typedef struct mvd_session mvd_session;

typedef struct mvd_connect_options {
  uint32_t size;
  uint32_t threads;    /* most threads in one call; default MVD_THREADS, else a share of the CPUs */
  const char* address; /* default MVD_ADDRESS, else the served daemon, else the job's own */
  const char* job;     /* default MVD_JOB, else the launcher's job, else a job of its own */
  double timeout;      /* for the daemon, a locked row or a join; default MVD_TIMEOUT, else 60 */
  /* For a job that spans machines with neither an address nor MPI: how its ranks can meet, such as
   * by the launcher's store. It gives `all` the bytes of each rank in turn within `timeout`
   * seconds, and returns 0 if it has. Only the first connection of a process may call it. */
  int (*allgather)(void* context, const void* own, void* all, size_t bytes_each, double timeout);
  void* context;
} mvd_connect_options;

/* `options` may be NULL. */
MVD_API mvd_status mvd_connect(const mvd_connect_options* options, mvd_session** session);
MVD_API void mvd_session_close(mvd_session* session);

/* Fills in the options with which another process reaches the same daemons as part of the same job.
 * Set `options->size` first. The strings are valid until the handle is closed. */
MVD_API mvd_status mvd_session_describe(const mvd_session* session, mvd_connect_options* options);

/* From cancel until resume, every wait of the session, its tables and its groups ends with
 * MVD_CANCELLED. Both may be called from a signal handler. */
MVD_API void mvd_session_cancel(mvd_session* session);
MVD_API void mvd_session_resume(mvd_session* session);

/* For a language that runs signal handlers outside the signal. From now on the calling thread calls
 * `check` every 20 ms while it waits, and anything but 0 ends the wait with MVD_CANCELLED. NULL
 * stops that. `check` may call mvd only from a wait for other ranks. */
MVD_API void mvd_check_waits(int (*check)(void* context), void* context);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* MVD_C_SESSION_H_ */
