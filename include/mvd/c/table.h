/* Tables and their rows. Part of <mvd/mvd.h>, whose rules apply. */
#ifndef MVD_C_TABLE_H_
#define MVD_C_TABLE_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <mvd/c/session.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Tables ---- */

typedef struct mvd_table mvd_table;

typedef int32_t mvd_kind;
enum {
  MVD_KIND_MATRIX = 0, /* rows x cols; a row of up to 64 KiB is atomic */
  MVD_KIND_ARRAY = 1,  /* `rows` elements, locked in chunks so that ranges are fast; `cols` is 1 */
  /* Rows under keys; a write inserts its keys. It has room for `rows` of them, or with 0 rows it
   * grows. */
  MVD_KIND_KEYED = 2
};

typedef int32_t mvd_key_type;
enum {
  MVD_KEY_INTEGER = 0, /* any 64 bits */
  MVD_KEY_STRING = 1   /* UTF-8, of up to 65,535 bytes; equal only if all their bytes are */
};

typedef int32_t mvd_locking;
enum {
  MVD_LOCKED = 0, /* no lost update and no torn row, even when a writer is killed */
  MVD_HOGWILD = 1 /* no locks and no promise */
};

typedef int32_t mvd_lifetime;
enum {
  MVD_LIFETIME_DAEMON = 0, /* seen by every job, until it is removed or the daemon ends */
  MVD_LIFETIME_JOB = 1     /* seen by this job alone, and gone when that is over */
};

/* Which NUMA nodes hold a table's memory. Anything but the default is given exactly, or else the
 * table is not created. docs/numa.md says how to choose. */
typedef int32_t mvd_placement;
enum {
  MVD_PLACEMENT_DEFAULT = 0,     /* the daemon's choice, which is interleaved unless it was told */
  MVD_PLACEMENT_INTERLEAVED = 1, /* page by page, over the nodes that have CPUs */
  MVD_PLACEMENT_NODE = 2,        /* all on `node` */
  MVD_PLACEMENT_PARTITIONED = 3  /* an equal range of rows on each such node; see mvd_near_rows */
};

/* Initial values depend only on the seed, the row or key, and the column. A constant of 0 counts as
 * no initial values for mvd_ensure, unless it comes with a seed that is not 0. */
typedef int32_t mvd_init;
enum {
  MVD_INIT_CONSTANT = 0, /* init_a, so zero by default */
  MVD_INIT_UNIFORM = 1,  /* from init_a up to, but not including, init_b */
  MVD_INIT_NORMAL = 2    /* mean init_a, standard deviation init_b; floating-point tables only */
};

/* Which key a keyed table forgets when it has no room for a new one. A key is used by each write or
 * step of its row. */
typedef int32_t mvd_eviction;
enum {
  MVD_EVICT_NEVER = 0,
  MVD_EVICT_LRU = 1, /* one that was last used long ago */
  MVD_EVICT_LFU = 2  /* one that was used seldom */
};

/* A setting of an optimizer, such as {"lr", 0.01}. docs/training.md lists them. */
typedef struct mvd_parameter {
  const char* name;
  double value;
} mvd_parameter;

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
  const char* optimizer; /* what mvd_step applies, such as "adam"; default none */
  const mvd_parameter* parameters;
  size_t parameter_count;
  uint64_t workers; /* how many have optimizer state of their own; default one state for all */
  mvd_placement placement;
  uint32_t node;     /* for MVD_PLACEMENT_NODE, as the kernel numbers them */
  uint64_t max_keys; /* for eviction; by default `rows`, or with none, what memory allows */
  double ttl;        /* for eviction: a key also goes so many seconds after its last use */
  mvd_eviction evict;
  /* Of normal initial values: by default the latest, 2. A table from a checkpoint of version 1
   * has 1, which gives other values for a seed. */
  uint32_t generator;
  mvd_key_type key_type;
  uint32_t admit_after; /* a key gets its row at this write, and earlier ones are only counted */
} mvd_table_spec;

typedef int32_t mvd_access;
enum {
  MVD_ACCESS_WRITE = 0, /* and read */
  MVD_ACCESS_READ = 1,
  MVD_ACCESS_PINNED = 2 /* for mvd_open: it reads, also after the table is replaced or removed */
};

/* Creates the table, or opens it if it exists; of several racing callers exactly one creates.
 * An existing table keeps its values, and must match in everything but the placement and the
 * optimizer's parameters; in its initial values, only if both it and `spec` have some. The handle
 * steps with the parameters given here; one from mvd_open, with those that the table was created
 * with. */
MVD_API mvd_status mvd_ensure(mvd_session* session, const char* name, const mvd_table_spec* spec,
                              mvd_table** table);
MVD_API mvd_status mvd_open(mvd_session* session, const char* name, mvd_access access,
                            mvd_table** table);

/* Gives a table more rows, or a keyed table a larger capacity; with 0 rows, that grows from now on.
 * It keeps its values and state, and needs memory for both sizes meanwhile. Its handles become
 * stale, as when it is replaced, and mvd_table_reopen waits for the larger table. With the rows
 * that it has, nothing happens. */
MVD_API mvd_status mvd_resize(mvd_session* session, const char* name, uint64_t rows);

/* Frees the name of a table, sparse matrix or batch. A table's handles become stale. The memory
 * goes with the last handle or view. */
MVD_API mvd_status mvd_remove(mvd_session* session, const char* name);

/* 1 once the table has been replaced or removed or its daemon stopped, else 0. It takes no system
 * call; over TCP, a round trip. */
MVD_API int mvd_table_outdated(const mvd_table* table);

/* mvd_open of what has the table's name now, with the same access. Parameters that the handle got
 * from mvd_ensure are kept, if the optimizer and the type are the same. */
MVD_API mvd_status mvd_table_reopen(const mvd_table* table, mvd_table** latest);

MVD_API void mvd_table_close(mvd_table* table);

/* Fills in how the table was created, with all of this handle's parameters. Set `spec->size` first.
 * The pointers in it are valid until the handle is closed. */
MVD_API mvd_status mvd_table_describe(const mvd_table* table, mvd_table_spec* spec);

/* The rows that a partitioned table has on the NUMA node where the calling thread runs, which may
 * be none. For any other table, and over TCP, all rows. */
MVD_API mvd_status mvd_near_rows(const mvd_table* table, uint64_t* first, uint64_t* count);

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
  MVD_ROWS_U64 = 5,
  MVD_ROWS_STRINGS = 6
};

/* It needs no NUL at its end, and may hold some. */
typedef struct mvd_string {
  const char* data;
  size_t size;
} mvd_string;

static inline mvd_rows mvd_all_rows(void) {
  const mvd_rows rows = {MVD_ROWS_ALL, 0, 0, NULL};
  return rows;
}
static inline mvd_rows mvd_range(uint64_t first, uint64_t count) {
  const mvd_rows rows = {MVD_ROWS_RANGE, count, first, NULL};
  return rows;
}
/* Ids count from 0, come in any order and may repeat. For a keyed table they are keys, and a
 * negative one is the key with the same 64 bits. */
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
/* The keys of a table of MVD_KEY_STRING, which takes no other ids. */
static inline mvd_rows mvd_strings(const mvd_string* keys, size_t count) {
  const mvd_rows rows = {MVD_ROWS_STRINGS, count, 0, keys};
  return rows;
}

/* `values` holds `count` elements of the table's mvd_value_type: one row after another, in the
 * order asked for. The whole call is checked before any row is touched, so the ids must not change
 * until it returns. Each row is atomic and the batch is not: a call that ends in MVD_TIMEOUT,
 * MVD_CANCELLED or MVD_STALE may have done some of its rows.
 * Repeated ids are applied in order: adds accumulate and the last set wins. Integers wrap. */
MVD_API mvd_status mvd_get(mvd_table* table, mvd_rows rows, mvd_type type, void* values,
                           size_t count);
MVD_API mvd_status mvd_set(mvd_table* table, mvd_rows rows, mvd_type type, const void* values,
                           size_t count);
MVD_API mvd_status mvd_add(mvd_table* table, mvd_rows rows, mvd_type type, const void* values,
                           size_t count);

/* The same for one row or key, and faster, since they pass everything in registers. */
MVD_API mvd_status mvd_get_row(mvd_table* table, int64_t id, mvd_type type, void* values,
                               size_t count);
MVD_API mvd_status mvd_set_row(mvd_table* table, int64_t id, mvd_type type, const void* values,
                               size_t count);
MVD_API mvd_status mvd_add_row(mvd_table* table, int64_t id, mvd_type type, const void* values,
                               size_t count);

/* ---- Keyed tables ---- */

/* A key that was never written reads as its initial values, and reading never inserts it. A write
 * whose new keys do not fit fails with MVD_FULL. It has then changed nothing, unless another call
 * took the room while it ran. */

/* mvd_get, which also sets found[i] to 1 if the i-th key is in the table, and to 0 if not. */
MVD_API mvd_status mvd_find(mvd_table* table, mvd_rows keys, mvd_type type, void* values,
                            size_t count, uint8_t* found, size_t found_count);

/* Removes the keys with their rows and state, and skips absent ones. `erased` may be NULL. */
MVD_API mvd_status mvd_erase(mvd_table* table, mvd_rows keys, uint64_t* erased);

MVD_API mvd_status mvd_count_keys(mvd_table* table, uint64_t* count);

/* Stores the first `room` keys, in no particular order, and in `count` how many there are. A key
 * that is there for the whole call is counted, and none is counted twice. */
MVD_API mvd_status mvd_list_keys(mvd_table* table, uint64_t* keys, size_t room, uint64_t* count);

/* 1 if its integer keys are meant as signed: some were written so, and no unsigned one was past
 * INT64_MAX. Else 0. */
MVD_API mvd_status mvd_has_signed_keys(mvd_table* table, int* is_signed);

/* Strings that the library has made. They last until the list is closed. */
typedef struct mvd_string_list mvd_string_list;
MVD_API const mvd_string* mvd_string_list_data(const mvd_string_list* list);
MVD_API size_t mvd_string_list_size(const mvd_string_list* list);
MVD_API void mvd_string_list_close(mvd_string_list* list);

/* mvd_list_keys for a table of strings. They come in the order of their bytes. */
MVD_API mvd_status mvd_list_strings(mvd_table* table, mvd_string_list** keys);

/* Gives absent keys their rows now, with their initial values, whatever `admit_after` is. */
MVD_API mvd_status mvd_admit(mvd_table* table, mvd_rows keys);

typedef struct mvd_key_usage {
  uint64_t count;  /* of uses since it was inserted */
  double last_use; /* in seconds since 1970 */
} mvd_key_usage;

/* Of each key, in a table that evicts. An absent key has zeros. */
MVD_API mvd_status mvd_get_usage(mvd_table* table, mvd_rows keys, mvd_key_usage* usage,
                                 size_t count);

/* ---- Optimizers ---- */

typedef uint32_t mvd_step_flags;
enum {
  MVD_STEP_EACH_REPEAT = 1,  /* a repeated id steps for each gradient, not once for their sum */
  MVD_STEP_CHECK_FINITE = 2, /* check the gradients, as mvd_step does by default */
  MVD_STEP_UNCHECKED = 4     /* take any gradient, even one that ruins its row */
};

typedef struct mvd_step_options {
  uint32_t size;
  mvd_step_flags flags;
  const mvd_parameter* parameters; /* these replace the handle's, for this call */
  size_t parameter_count;
  const int32_t* worker; /* whose state, if the table has `workers`; default the launcher's rank */
} mvd_step_options;

/* Applies the table's optimizer. `gradients` is laid out and checked as the values of mvd_add are,
 * and a row changes atomically with its state. `options` may be NULL.
 * The call fails with MVD_INVALID, and changes nothing, if a gradient is NaN or infinite, or if its
 * square overflows once repeats are summed and it is scaled and clipped. */
MVD_API mvd_status mvd_step(mvd_table* table, mvd_rows rows, mvd_type type, const void* gradients,
                            size_t count, const mvd_step_options* options);

/* Reads one part of the optimizer's state, such as Adam's "m". `worker` is as in the options.
 * A part has the table's mvd_value_type and columns, or is one MVD_F64 for each row. */
MVD_API mvd_status mvd_get_state(mvd_table* table, const char* part, const int32_t* worker,
                                 mvd_rows rows, mvd_type type, void* values, size_t count);

/* Replaces one part of the state, row by row as mvd_set does, and inserts keys that are new. The
 * values must be finite, and not negative if they are sums of squares or counts. */
MVD_API mvd_status mvd_set_state(mvd_table* table, const char* part, const int32_t* worker,
                                 mvd_rows rows, mvd_type type, const void* values, size_t count);

/* Returns every worker's state of these rows to zero, and keeps their weights. One worker's state
 * of a row changes atomically. Absent keys are skipped. */
MVD_API mvd_status mvd_reset_state(mvd_table* table, mvd_rows rows);

/* ---- Pooled lookup ---- */

typedef int32_t mvd_pooling;
enum { MVD_POOL_SUM = 0, MVD_POOL_MEAN = 1, MVD_POOL_MAX = 2 };

/* Bag b holds the ids from position offsets[b] up to, but not including, offsets[b + 1]. */
typedef struct mvd_bags {
  uint32_t size;
  mvd_pooling pooling;
  mvd_rows ids;        /* made by mvd_ids32 or its kin, as `offsets` is */
  mvd_rows offsets;    /* one more than there are bags, from 0 to the number of ids */
  const void* weights; /* for MVD_POOL_SUM: none, or a factor of the table's type for each id */
  size_t weight_count;
  mvd_type weight_type;
  const int64_t* padding; /* an id that is skipped, and need not be a row; default none */
  /* For MVD_POOL_MAX, one for each pooled element: the position of the id that gave it, or -1.
   * mvd_pool writes them, if there are any, and mvd_pool_step needs them. */
  int64_t* winners;
  size_t winner_count;
  const mvd_string* padding_string; /* `padding`, for a table of strings */
} mvd_bags;

/* Stores one row for each bag; an empty bag gives zeros. The table holds no integers. */
MVD_API mvd_status mvd_pool(mvd_table* table, const mvd_bags* bags, mvd_type type, void* pooled,
                            size_t count);

/* The backward pass of mvd_pool and mvd_step in one. `gradients` has one row for each bag. */
MVD_API mvd_status mvd_pool_step(mvd_table* table, const mvd_bags* bags, mvd_type type,
                                 const void* gradients, size_t count,
                                 const mvd_step_options* options);

/* ---- Asynchronous calls ---- */

typedef struct mvd_request mvd_request;

/* These check their arguments, copy the ids and options, and return. A session's requests run in
 * the order they were made, on a thread of the library's. `values` belongs to the request until it
 * has finished, and blocking calls do not wait for it. */
MVD_API mvd_status mvd_get_async(mvd_table* table, mvd_rows rows, mvd_type type, void* values,
                                 size_t count, mvd_request** request);
MVD_API mvd_status mvd_set_async(mvd_table* table, mvd_rows rows, mvd_type type, const void* values,
                                 size_t count, mvd_request** request);
MVD_API mvd_status mvd_add_async(mvd_table* table, mvd_rows rows, mvd_type type, const void* values,
                                 size_t count, mvd_request** request);
MVD_API mvd_status mvd_step_async(mvd_table* table, mvd_rows rows, mvd_type type,
                                  const void* gradients, size_t count,
                                  const mvd_step_options* options, mvd_request** request);

/* Returns the request's outcome, as often as asked. If `timeout` passes first, it returns MVD_OK
 * with `*finished` 0 and the request goes on. `finished` may be NULL with MVD_FOREVER. */
MVD_API mvd_status mvd_request_wait(mvd_request* request, double timeout, int* finished);

/* Waits for the request to finish, so that its buffer is free, and drops its outcome. */
MVD_API void mvd_request_close(mvd_request* request);

/* ---- Views ---- */

typedef struct mvd_view mvd_view;

/* The table's own memory, with no copy and no lock: a row read while it is written may be torn.
 * Only a hogwild table gives MVD_ACCESS_WRITE, and a keyed or narrow table has no view, nor has one
 * with rows that are reached over TCP. A view outlives its table, session and daemon. */
MVD_API mvd_status mvd_view_open(mvd_table* table, mvd_access access, mvd_view** view);
MVD_API void mvd_view_close(mvd_view* view);

/* Row r starts r * stride elements after the data. */
MVD_API void* mvd_view_data(const mvd_view* view);
MVD_API size_t mvd_view_stride(const mvd_view* view);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* MVD_C_TABLE_H_ */
