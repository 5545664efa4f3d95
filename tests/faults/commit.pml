/* The commit protocol of src/cluster/commit.h, on three daemons and one name.
 *
 * Two clients replace or remove the table, with two tries each; one resizes it; and one opens it,
 * which settles what it finds. A client may die before any request, or stop waiting for one, which
 * may then arrive at any later time. A daemon's requests are single steps, as the lines of its
 * journal are. So its death shows only on the first, which forgets the commits that are open.
 *
 * Each fault that can be defined breaks one rule, and the search must then find an error. */

#define DAEMONS 3
#define COMMITS 5 /* numbered from 1 */
#define REMOVED 0
#define FIRST_TABLE 9

byte table[DAEMONS] = FIRST_TABLE; /* the id of each daemon's shard */
bool is_large[DAEMONS];
byte staged[DAEMONS];
byte committed[DAEMONS]; /* on the first daemon, the latest for each of the others */
bool is_open[COMMITS];
byte brings[COMMITS]; /* a commit's table */

/* For the assertions alone: the commits in the order that they were made. */
byte made;
byte place[COMMITS];
byte reached[DAEMONS];

inline rename(daemon, commit) {
  assert(place[commit] > reached[daemon]);
  reached[daemon] = place[commit];
  table[daemon] = brings[commit];
  is_large[daemon] = false
}

inline stage(daemon, commit, ok) {
#ifdef FAULT_STAGES_OVER_ANOTHER
  ok = true;
#else
  ok = staged[daemon] == 0;
#endif
  if
  :: ok -> staged[daemon] = commit
  :: else
  fi
}

inline make(commit, ok) {
#ifdef FAULT_COMMITS_WHAT_WAS_ABORTED
  ok = true;
#else
  ok = is_open[commit];
#endif
  if
  :: ok ->
    is_open[commit] = false;
    committed[1] = commit;
    committed[2] = commit;
    made++;
    place[commit] = made;
    rename(0, commit)
  :: else
  fi
}

inline resolve(daemon, commit, verdict) {
  if
#ifdef FAULT_RESOLVES_WHATEVER_IS_STAGED
  :: staged[daemon] != 0 ->
#else
  :: staged[daemon] == commit ->
#endif
    if
    :: verdict -> rename(daemon, staged[daemon])
    :: else
    fi;
    staged[daemon] = 0
  :: else
  fi
}

inline decide(daemon, commit, verdict) {
#ifndef FAULT_ABORTS_AND_LEAVES_OPEN
  is_open[commit] = false;
#endif
  verdict = committed[daemon] == commit
}

/* To wait for a commit that is open is to do nothing, so only aborting is here. */
inline settle(daemon) {
  found = staged[daemon];
  if
  :: found != 0 ->
    d_step { decide(daemon, found, ok) };
    d_step { resolve(daemon, found, ok); found = 0; ok = false }
  :: else
  fi
}

/* To die is to take no further step, which the checker allows for in every state. */
proctype Committer(byte commit; byte last) {
  bool ok;
  do
  :: commit > last -> break
  :: else ->
    atomic {
      if
      :: brings[commit] = commit
      :: commit == 1 -> brings[commit] = REMOVED
      fi;
      is_open[commit] = true
    };
    d_step { stage(1, commit, ok) };
    if
    :: ok -> d_step { stage(2, commit, ok) }
    :: else
    fi;
#ifdef FAULT_APPLIES_BEFORE_THE_COMMIT
    d_step { resolve(2, commit, ok) };
#endif
    if
    :: ok -> d_step { make(commit, ok) }
    :: else
    fi;
    if
    :: ok ->
      d_step { resolve(1, commit, true) };
      d_step { resolve(2, commit, true); ok = false };
      break
    :: else -> commit++
    fi
  od
}

/* Also stands for a committer that clears up, while a request of its own is still on its way. */
proctype Settler() {
  byte found;
  bool ok;
  do
  :: settle(1)
  :: settle(2)
  od
}

inline enlarge(daemon) {
  if
#ifndef FAULT_RESIZES_ANY_TABLE
  :: table[daemon] != seen -> seen = REMOVED
#endif
  :: seen == REMOVED
  :: else -> is_large[daemon] = true
  fi
}

proctype Resizer() {
  byte seen = table[0];
#ifdef FAULT_RESIZES_THE_FIRST_SHARD_FIRST
  d_step { enlarge(0) };
#endif
  d_step { enlarge(2) };
  d_step { enlarge(1) };
  d_step { enlarge(0); seen = 0 }
}

proctype FirstDaemonDies() {
  d_step {
    is_open[1] = false; is_open[2] = false; is_open[3] = false; is_open[4] = false;
#ifdef FAULT_FORGETS_ITS_COMMITS
    committed[1] = 0; committed[2] = 0
#endif
  }
}

/* What an opener would come to if all others died now: the first daemon's table, whole. */
#define IS_OWED(daemon) (staged[daemon] != 0 && committed[daemon] == staged[daemon])
#define WILL_HAVE(daemon) (IS_OWED(daemon) -> brings[staged[daemon]] : table[daemon])
#define HAS_ROWS(daemon) (!is_large[0] || (is_large[daemon] && !IS_OWED(daemon)))
#define IS_WHOLE(daemon) (WILL_HAVE(daemon) == table[0] && HAS_ROWS(daemon))

proctype Checker() {
end:
  atomic { !(IS_WHOLE(1) && IS_WHOLE(2)) -> assert(false) }
}

init {
  atomic {
    run Committer(1, 2);
    run Committer(3, 4);
    run Settler();
    run Resizer();
    run FirstDaemonDies();
    run Checker()
  }
}
