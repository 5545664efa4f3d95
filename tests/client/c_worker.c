/* A worker in C99: every rank adds its number, plus one, to two rows, and rank 0 prints them. */
#include <mvd/mvd.h>

#include <stdio.h>
#include <stdlib.h>

static void check(mvd_status status) {
  if (status == MVD_OK) return;
  fprintf(stderr, "%s\n", mvd_last_error());
  exit(1);
}

int main(void) {
  mvd_session* session = NULL;
  mvd_group* group = NULL;
  mvd_table* table = NULL;
  const mvd_table_spec spec = {.size = sizeof spec, .rows = 3, .cols = 1, .type = MVD_I32};
  check(mvd_connect(NULL, &session));
  check(mvd_join(session, NULL, &group));
  check(mvd_ensure(session, "from-c", &spec, &table));
  mvd_session_close(session); /* handles close in any order */

  const int32_t ids[] = {2, 0, 2};
  const int32_t mine = mvd_group_rank(group) + 1;
  int32_t values[] = {mine, mine, mine};
  check(mvd_add(table, mvd_ids32(ids, 3), MVD_I32, values, 3));
  check(mvd_barrier(group, MVD_FOREVER));
  check(mvd_get(table, mvd_all_rows(), MVD_I32, values, 3));
  if (mine == 1) printf("%d %d %d\n", values[0], values[1], values[2]);
  mvd_table_close(table);
  mvd_group_close(group);
  return 0;
}
