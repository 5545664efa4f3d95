/* Batches, publishing and files. Part of <mvd/mvd.h>, whose rules apply. */
#ifndef MVD_C_PUBLISH_H_
#define MVD_C_PUBLISH_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <mvd/c/sparse.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Batches ---- */

typedef struct mvd_batch mvd_batch;

/* One input of a model, for a number of items. Any part may be left zero. */
typedef struct mvd_slot {
  uint32_t size;
  mvd_matrix value; /* dense or sparse, with a row for each item */
  mvd_rows ids;     /* a list with one for each item */
  /* Lists that rise from 0 to the number of items, as the offsets of mvd_bags do. Each sequence
   * starts where a subsequence does. */
  mvd_rows sequence_starts;
  mvd_rows subsequence_starts;
} mvd_slot;

/* Checks the slots and copies them. A batch never changes. */
MVD_API mvd_status mvd_batch_create(const mvd_slot* slots, size_t count, mvd_batch** batch);

/* Another handle to the same memory, to be closed on its own. */
MVD_API mvd_status mvd_batch_share(const mvd_batch* batch, mvd_batch** same);
MVD_API void mvd_batch_close(mvd_batch* batch);
MVD_API size_t mvd_batch_size(const mvd_batch* batch);

/* Set `slot->size` first. What it then points to is read-only, and lasts as long as the batch. */
MVD_API mvd_status mvd_batch_get_slot(const mvd_batch* batch, size_t index, mvd_slot* slot);

/* 1 once a published batch has been replaced or removed, else 0. */
MVD_API int mvd_batch_outdated(const mvd_batch* batch);

/* ---- Publishing ---- */

/* Objects that get their names together. It is for one thread at a time. */
typedef struct mvd_transaction mvd_transaction;

MVD_API mvd_status mvd_transaction_begin(mvd_session* session, mvd_transaction** transaction);
/* All of its objects get their names in one step, or none does. It is empty afterwards. */
MVD_API mvd_status mvd_transaction_commit(mvd_transaction* transaction);
/* Drops what has not been committed. */
MVD_API void mvd_transaction_close(mvd_transaction* transaction);

/* One of the three is set, and is to be closed. */
typedef struct mvd_opened {
  mvd_table* table;
  mvd_sparse* sparse;
  mvd_batch* batch;
} mvd_opened;

/* Opens the objects that had these names at one moment, the tables as MVD_ACCESS_PINNED. If it
 * fails, it stores none. */
MVD_API mvd_status mvd_open_together(mvd_session* session, const char* const* names, size_t count,
                                     mvd_opened* objects);

typedef struct mvd_publish_options {
  uint32_t size;
  mvd_lifetime lifetime;
  int32_t replace; /* 1 takes the name from the object that has it; 0 fails with MVD_EXISTS */
  mvd_transaction* transaction; /* of the same session; with one, the name waits for its commit */
} mvd_publish_options;

/* These copy into shared memory, and give the copy its name once it is whole. `options` may be
 * NULL. */
MVD_API mvd_status mvd_sparse_publish(mvd_session* session, const char* name,
                                      const mvd_sparse* sparse, const mvd_publish_options* options);
MVD_API mvd_status mvd_batch_publish(mvd_session* session, const char* name, const mvd_batch* batch,
                                     const mvd_publish_options* options);

/* The same for a table of `spec`, whose lifetime is that of `options`. `values` has all of its
 * rows; or, for a keyed table, one for each of `keys`, which must differ. */
MVD_API mvd_status mvd_table_publish(mvd_session* session, const char* name,
                                     const mvd_table_spec* spec, mvd_rows keys, mvd_type type,
                                     const void* values, size_t count,
                                     const mvd_publish_options* options);

/* Publishes as `name` a copy of the table `source` that stores another floating type, or MVD_I8.
 * It has the same keys and, unless it is MVD_I8, the same optimizer and state. */
MVD_API mvd_status mvd_convert(mvd_session* session, const char* source, mvd_type type,
                               const char* name, const mvd_publish_options* options);

/* What `mvd ls` shows of an object. A batch or a snapshot has no type, rows or columns. */
typedef struct mvd_object {
  const char* name;
  const char* kind; /* "matrix", "array", "keyed", "csr", "csc", "batch" and so on */
  const char* type; /* such as "f32", or "" */
  uint64_t rows;    /* 0 for a table that grows */
  uint64_t cols;
  uint64_t bytes;
  mvd_lifetime lifetime;
} mvd_object;

/* Calls `visit` for each object that the session can open, in the order of their names. Anything
 * but 0 ends the call with MVD_CANCELLED. */
MVD_API mvd_status mvd_list_objects(mvd_session* session,
                                    int (*visit)(void* context, const mvd_object* object),
                                    void* context);

/* These map, read-only and with no copy. The handle keeps what it opened, and works on after that
 * is replaced or removed or the daemon ends. Over TCP they copy: a batch at once, and a sparse
 * matrix when it is used, or those of its lines that a slice takes. */
MVD_API mvd_status mvd_sparse_open(mvd_session* session, const char* name, mvd_sparse** sparse);
MVD_API mvd_status mvd_batch_open(mvd_session* session, const char* name, mvd_batch** batch);

/* 1 once a published matrix has been replaced or removed, else 0. */
MVD_API int mvd_sparse_outdated(const mvd_sparse* sparse);

/* ---- Files ---- */

/* docs/files.md describes the formats. An option that does not apply to the call is an error. */
typedef struct mvd_file_options {
  uint32_t size;
  uint32_t threads;          /* as for products */
  const char* format;        /* such as "libsvm"; default by the extension, else the contents */
  const mvd_type* type;      /* to load as; default as docs/files.md has it */
  const int32_t* index_base; /* of LIBSVM's features, 0 or 1; default 1 */
  const char* tensor;        /* which of a safetensors or .npz file's; default the only one */
  const char* keys;          /* of a keyed table: a .npy file's path, a tensor or a column */
  uint64_t capacity;         /* of a keyed table that is loaded; default as saved, else its keys */
  const char* optimizer;     /* of a table that is loaded; default none */
  mvd_placement placement;   /* of a table that is loaded */
  uint32_t node;             /* for MVD_PLACEMENT_NODE */
  /* Called now and then on the calling thread, with `done` from 0 to 1. Anything but 0 ends the
   * call with MVD_CANCELLED. */
  int (*progress)(void* context, double done);
  void* context;
  /* These five are for a keyed table that is loaded, and as in mvd_table_spec. */
  uint64_t max_keys;
  double ttl;
  mvd_eviction evict;
  uint32_t admit_after;
  int32_t grows; /* 1 for no capacity, which is also the default if it evicts or admits */
  /* The rest is for loading. */
  const char* member;           /* which of an archive's files; default the only one */
  uint64_t cols;                /* of a LIBSVM file; default its largest index */
  const mvd_key_type* key_type; /* of a text's keys; default strings, or in CSV as they look */
  const int32_t* header; /* 1 if the first line of CSV has names, 0 if not; default a guess */
  int32_t all_tensors;   /* 1 makes a table NAME.TENSOR of each */
  /* Called at the end with a sentence for each object: what it is, and what was chosen for it. */
  void (*summary)(void* context, const char* text);
} mvd_file_options;

/* Publishes a sparse file as a sparse matrix, and a dense one as a table. If it fails, or the
 * process dies, nothing is left. All options may be NULL. */
MVD_API mvd_status mvd_load(mvd_session* session, const char* name, const char* path,
                            const mvd_file_options* options, const mvd_publish_options* publish);

/* Writes a table or a published sparse matrix. A file at `path` is replaced only by a whole one. */
MVD_API mvd_status mvd_save(mvd_session* session, const char* name, const char* path,
                            const mvd_file_options* options);

/* The same for a sparse matrix, with no daemon. */
MVD_API mvd_status mvd_sparse_read(const char* path, const mvd_file_options* options,
                                   mvd_sparse** sparse);
MVD_API mvd_status mvd_sparse_write(const mvd_sparse* sparse, const char* path,
                                    const mvd_file_options* options);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* MVD_C_PUBLISH_H_ */
