/* Checkpoints on disk. Part of <mvd/mvd.h>, whose rules apply. */
#ifndef MVD_C_CHECKPOINT_H_
#define MVD_C_CHECKPOINT_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <mvd/c/group.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mvd_checkpoint_options {
  uint32_t size;
  /* By default a save takes what this job has created or opened, or all of the daemon's objects if
   * that is nothing; and a restore takes what such a save took, or else all that the checkpoint
   * has. */
  const char* const* names;
  size_t name_count;
  /* Makes the call a collective: rank 0 does the work once all ranks have come, they wait for it,
   * and all get its outcome. So a checkpoint has exactly what they wrote before. */
  mvd_group* group;
  int (*progress)(void* context, double done); /* as in mvd_file_options */
  void* context;
  const char* const* saved_names; /* NULL, or for each of `names`, its name in the folder */
} mvd_checkpoint_options;

/* Saves objects whole, with optimizer state, keys and labels, in `folder`, which is made if need
 * be. The folder's other objects stay in it; if they cannot be read, the call fails. Saves into one
 * folder take turns. Whatever happens, the folder holds its earlier checkpoint or the new one, and
 * on MVD_OK that is on the disk. Others may write meanwhile: each daemon's locked tables are saved
 * as they were at one instant, between calls. Only what has changed since the folder's last save is
 * written. `options` may be NULL. */
MVD_API mvd_status mvd_checkpoint(mvd_session* session, const char* folder,
                                  const mvd_checkpoint_options* options);

/* Publishes the checkpoint's objects, in place of any that have their names; so handles to those
 * tables become stale. What a job owned goes to this job. If it fails, nothing has changed; a
 * folder with no checkpoint gives MVD_NOT_FOUND. */
MVD_API mvd_status mvd_restore(mvd_session* session, const char* folder,
                               const mvd_checkpoint_options* options);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* MVD_C_CHECKPOINT_H_ */
