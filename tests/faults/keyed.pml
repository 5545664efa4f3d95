/* A Spin model of a keyed table that grows and evicts: key_index, row_supply, room and eviction in
 * src/store, and Object::grow. A writer or the daemon may die before any step.
 *
 * It leaves to stripes.pml who gets a slot, who repairs it, versions, and rows of several words.
 * Memory is sequentially consistent, a bucket has one way and its chain, and each store of an edit
 * is one step. Usage only narrows the choice of a victim, so here any row may be one.
 *
 * $FAULT in the environment breaks one rule, to show that the checks can fail. */

#define FAULT_PUBLISHES_FIRST (fault == 1)
#define FAULT_SUCCESSOR_TRUSTS_PAGES (fault == 2)
#define FAULT_SPLITS_EARLY (fault == 3)
#define FAULT_IGNORES_PARENT (fault == 4)
#define FAULT_REDOES_ONE_STORE (fault == 5)
#define FAULT_INNER_LOCK_STAYS (fault == 6)
#define FAULT_FILLS_AFTER_COMMIT (fault == 7)
#define FAULT_KEEPS_ERASED_ROW (fault == 8)
#define FAULT_READER_IGNORES_VERSION (fault == 9)
#define FAULT_NO_POOL_LOCK (fault == 10)
#define FAULT_NO_SOURCE_LOCK (fault == 11)
#define NEEDS_READER FAULT_READER_IGNORES_VERSION
#define NEEDS_TWO_WRITERS (FAULT_NO_POOL_LOCK || FAULT_NO_SOURCE_LOCK)

/* Keys and rows count from 1. With a key more than there are rows, the table must evict. */
#define KEYS 4
#define ROWS 3
#define FIRST_ROWS 2
#define BATCH 2
#define STRIPE_OF(key) (key == 4 -> 1 : 0)
#define MOVES(key) (key > 1)
#define BUCKETS_FOR(rows) ((rows + 1) / 2)

/* What edits change: places of three fields. Bucket 0 stands in for stripes that have none. */
#define BUCKET(stripe, number) (1 + 2 * (stripe) + (number))
#define NODE(row) (4 + (row))
#define POOL(pool) (8 + (pool))
#define SOURCE 10
byte field[3 * (SOURCE + 1)];
#define AT(place, number) field[3 * (place) + number]
#define KEY(place) AT(place, 0) /* of a bucket or a node; in a free row's node, the next free row */
#define ROW(bucket) AT(bucket, 1)
#define NEXT(place) AT(place, 2)
#define FREE(pool) AT(POOL(pool), 0)
#define FRESH(pool) AT(POOL(pool), 1)
#define END(pool) AT(POOL(pool), 2)
#define USED AT(SOURCE, 0)
#define HAS_ROW(pool) (FREE(pool) != 0 || FRESH(pool) < END(pool))

byte value[ROWS + 1]; /* the key that it was written for */
byte buckets[2];
bool unfinished[2];
byte ready = FIRST_ROWS, asked;
byte value_pages = FIRST_ROWS, index_pages = FIRST_ROWS; /* for so many rows */
#define TOUCH_ROW(row) assert(row <= value_pages && row <= index_pages)
#define TOUCH_BUCKET(bucket) assert(bucket == 0 || (bucket - 1) % 2 < BUCKETS_FOR(index_pages))

#define POOL_LOCK(pool) (2 + (pool))
#define SOURCE_LOCK 4
byte holder[SOURCE_LOCK + 1]; /* of the two stripes and the inner locks: a slot plus one, or 0 */
byte mark[2];                 /* how many stores each slot has committed */
byte redo[2 * 3 * 4];         /* for each store, its place and fields */
#define REDO(store, number) redo[12 * me + 4 * (store) + number]

byte fault;
byte given;         /* keys that are inserted first, undisturbed */
byte calls, deaths; /* that are left */
bool is_open;       /* the given keys are in */
byte watched;       /* the reader's stripe plus one, until its version changes */
bool present[KEYS + 1]; /* only for the checks: what has been committed */
hidden byte i, node, copies[KEYS + 1], owners[ROWS + 1];

#define STEP(action)                                         \
  if                                                         \
  :: d_step { action }                                       \
  :: atomic { is_open && deaths > 0 -> deaths--; goto gone } \
  fi
#define LOCK(lock, is_broken) holder[lock] == 0 || is_broken -> holder[lock] = me + 1

inline unlock(lock) {
  holder[lock] = 0;
  watched = (watched == lock + 1 -> 0 : watched)
}

inline own(owned) {
  assert(owned <= USED && owners[owned] == 0);
  owners[owned] = 1
}

inline count_key(counted, its_row) {
  own(its_row);
  assert(value[its_row] == counted && KEY(NODE(its_row)) == counted);
  copies[counted]++
}

/* Between commits, each key is there once, and each row that has left the source has one owner. */
inline audit() {
  for (i : 1 .. KEYS) { copies[i] = 0 };
  for (i : 1 .. ROWS) { owners[i] = 0 };
  for (i : 0 .. BUCKET(1, 1)) {
    if
    :: ROW(i) != 0 -> count_key(KEY(i), ROW(i))
    :: else -> assert(NEXT(i) == 0)
    fi;
    node = NEXT(i);
    do
    :: node != 0 -> count_key(KEY(NODE(node)), node); node = NEXT(NODE(node))
    :: else -> break
    od
  };
  for (i : 0 .. 1) {
    node = FREE(i);
    do
    :: node != 0 -> own(node); node = KEY(NODE(node))
    :: else -> break
    od;
    for (node : FRESH(i) + 1 .. END(i)) { own(node) }
  };
  for (i : 1 .. KEYS) { assert(copies[i] == present[i]) };
  for (i : 1 .. USED) { assert(owners[i] == 1) };
  assert(USED <= ready)
}

/* Edit::store. The buffer is private until the commit, so both are in one step. */
#define STORE(place, first, second, third)              \
  REDO(mark[me], 0) = place; REDO(mark[me], 1) = first; \
  REDO(mark[me], 2) = second; REDO(mark[me], 3) = third; mark[me]++

inline copy_store() {
  for (i : 0 .. 2) { AT(REDO(copied, 0), i) = REDO(copied, i + 1) };
  copied++
}

inline retire() {
  for (i : 0 .. 11) { REDO(0, i) = 0 };
  mark[me] = 0;
  copied = 0;
  if
  :: mark[1 - me] == 0 -> audit()
  :: else
  fi
}

inline copy_or_retire() {
  if
  :: copied < mark[me] -> copy_store()
  :: else -> retire()
  fi
}

inline apply() {
  do
  :: atomic { mark[me] != 0 -> STEP(copy_or_retire()) }
  :: else -> break
  od
}

#define BUCKET_OF(key)                 \
  (buckets[STRIPE_OF(key)] == 0 -> 0 : \
   BUCKET(STRIPE_OF(key), buckets[STRIPE_OF(key)] == 2 && MOVES(key)))

inline row_in_bucket() {
  TOUCH_BUCKET(bucket);
  if
  :: KEY(bucket) == key -> row = ROW(bucket)
  :: else ->
    row = NEXT(bucket);
    do
    :: row != 0 && KEY(NODE(row)) != key -> TOUCH_ROW(row); row = NEXT(NODE(row))
    :: else -> break
    od
  fi
}

/* KeyIndex::search. The lookup of many keys at once is its first half, and falls back on it. */
inline search() {
  bucket = BUCKET_OF(key);
  row_in_bucket();
  if
  :: row == 0 && unfinished[STRIPE_OF(key)] && !FAULT_IGNORES_PARENT ->
    bucket = BUCKET(STRIPE_OF(key), 0);
    row_in_bucket()
  :: else
  fi
}

inline lock_and_search() {
  stripe = STRIPE_OF(key);
  holder[stripe] = me + 1;
  search();
  assert((row != 0) == present[key] && (row == 0 || value[row] == key))
}

inline link_to(into) {
  TOUCH_BUCKET(into);
  if
  :: ROW(into) == 0 -> STORE(NODE(row), key, 0, 0); STORE(into, key, row, NEXT(into))
  :: else -> STORE(NODE(row), key, 0, NEXT(into)); STORE(into, KEY(into), ROW(into), row)
  fi
}

inline unlink() {
  node = NEXT(bucket);
  if
  :: KEY(bucket) == key && node == 0 -> STORE(bucket, key, 0, 0)
  :: KEY(bucket) == key && node != 0 -> STORE(bucket, KEY(NODE(node)), node, NEXT(NODE(node)))
  :: KEY(bucket) != key && node == row -> STORE(bucket, KEY(bucket), ROW(bucket), NEXT(NODE(row)))
  :: else ->
    do
    :: NEXT(NODE(node)) != row -> node = NEXT(NODE(node))
    :: else -> break
    od;
    STORE(NODE(node), KEY(NODE(node)), 0, NEXT(NODE(row)))
  fi
}

inline split_in_one_commit() {
  TOUCH_BUCKET(bucket + 1);
  STORE(bucket + MOVES(KEY(bucket)), KEY(bucket), ROW(bucket), 0);
  STORE(bucket + 1 - MOVES(KEY(bucket)), 0, 0, 0)
}

/* Commits the move of the parent's first key that belongs in the child, if it has one. */
inline move_a_key() {
  key = KEY(bucket);
  row = ROW(bucket);
  node = NEXT(bucket);
  do
  :: row != 0 && !MOVES(key) -> row = node; key = KEY(NODE(row)); node = NEXT(NODE(row))
  :: else -> break
  od;
  if
  :: row != 0 -> unlink(); link_to(bucket + 1)
  :: else
  fi
}

inline split_if_due() {
  if
  :: !unfinished[stripe] && buckets[stripe] < BUCKETS_FOR(USED + (FAULT_SPLITS_EARLY -> 1 : 0)) ->
    STEP(buckets[stripe]++; unfinished[stripe] = true)
  :: else
  fi;
  if
  :: unfinished[stripe] ->
    bucket = BUCKET(stripe, 0);
    if
    :: NEXT(bucket) == 0 && ROW(bucket + 1) == 0 -> STEP(split_in_one_commit()); apply()
    :: else ->
      do
      :: STEP(move_a_key());
        if
        :: mark[me] == 0 -> break
        :: else -> apply()
        fi
      od
    fi;
    STEP(unfinished[stripe] = false)
  :: else
  fi
}

inline refill() {
  node = (USED + BATCH < ready -> USED + BATCH : ready);
  STORE(POOL(pool), FREE(pool), USED, node);
  STORE(SOURCE, node, 0, 0)
}

/* RowSupply::reserve. It ends with a pool's lock and its next row, or with neither. */
inline reserve() {
  do
  :: if
    :: HAS_ROW(me) -> pool = me
    :: else ->
      if
      :: FREE(1 - me) != 0 -> pool = 1 - me
      :: d_step { FREE(1 - me) == 0 -> pool = (HAS_ROW(1 - me) -> 1 - me : me) };
        if
        :: USED < ready -> pool = me
        :: USED >= ready && pool == me -> break
        :: else
        fi
      fi
    fi;
    STEP(LOCK(POOL_LOCK(pool), FAULT_NO_POOL_LOCK));
    if
    :: !HAS_ROW(pool) && USED < ready ->
      STEP(LOCK(SOURCE_LOCK, FAULT_NO_SOURCE_LOCK));
      STEP(refill());
      apply();
      STEP(unlock(SOURCE_LOCK))
    :: else
    fi;
    if
    :: atomic { HAS_ROW(pool) -> row = (FREE(pool) != 0 -> FREE(pool) : FRESH(pool) + 1); break }
    :: d_step { !HAS_ROW(pool) -> unlock(POOL_LOCK(pool)) }
    fi
  od
}

inline take_and_link() {
  if
  :: FREE(pool) != 0 -> STORE(POOL(pool), KEY(NODE(FREE(pool))), FRESH(pool), END(pool))
  :: else -> STORE(POOL(pool), 0, FRESH(pool) + 1, END(pool))
  fi;
  bucket = BUCKET_OF(key);
  link_to(bucket);
  present[key] = true
}

inline insert() {
  STEP(TOUCH_ROW(row); value[row] = (FAULT_FILLS_AFTER_COMMIT -> value[row] : key));
  STEP(buckets[stripe] = (buckets[stripe] == 0 -> 1 : buckets[stripe]));
  STEP(take_and_link());
  if
  :: FAULT_FILLS_AFTER_COMMIT -> STEP(value[row] = key)
  :: else
  fi;
  apply();
  split_if_due();
  STEP(unlock(POOL_LOCK(pool)))
}

inline unlink_and_give_back() {
  unlink();
  STORE(NODE(row), FREE(me), 0, NEXT(NODE(row)));
  STORE(POOL(me), (FAULT_KEEPS_ERASED_ROW -> FREE(me) : row), FRESH(me), END(me));
  present[key] = false
}

inline release(held) {
  if
  :: holder[held] == me + 1 -> STEP(unlock(held))
  :: else
  fi
}

/* Stripes::take_over. Its steps may come at any time after the death, as another process's would. */
inline repair() {
  atomic { copied = (FAULT_REDOES_ONE_STORE && mark[me] > 1 -> mark[me] - 1 : 0); forget() };
  apply();
  if
  :: FAULT_INNER_LOCK_STAYS
  :: else -> release(POOL_LOCK(0)); release(POOL_LOCK(1)); release(SOURCE_LOCK)
  fi;
  release(stripe)
}

/* So that states which differ only in what is no longer used count as one. */
inline forget() {
  wanted = 0; key = 0; row = 0; victim = 0; bucket = 0; pool = 0
}

/* A call writes the key `wanted`, or else erases `key`. An eviction erases it only from `victim`. */
proctype writer(byte me) {
  byte wanted, key, row, victim, stripe, bucket, pool, copied;
next_call:
  atomic {
    forget();
    stripe = 0;
end:
    if
    :: me == 0 && !is_open && given > 0 -> wanted = given; given--
    :: me == 0 && !is_open && given == 0 -> is_open = true; goto end
    :: is_open && calls > 0 ->
      calls--;
      select (key : 1 .. KEYS);
      if
      :: wanted = key
      :: goto erase
      fi
    fi
  };

write: /* Updater::update */
  STEP(holder[STRIPE_OF(wanted)] == 0 -> key = wanted; lock_and_search());
  if
  :: row == 0 ->
    reserve();
    if
    :: row != 0 -> wanted = 0; insert()
    :: else
    fi
  :: else -> wanted = 0
  fi;
  STEP(unlock(stripe); key = 0; row = 0; bucket = 0; pool = 0);
  if
  :: wanted == 0 -> goto next_call
  :: else
  fi;
  if /* Store::make_room */
  :: USED < ready -> goto write
  :: atomic { USED == ready && ready < ROWS -> asked = ready + 1 }; ready >= asked; goto write
  :: atomic { USED == ROWS -> select (victim : 1 .. ROWS); key = KEY(NODE(victim)) }
  fi;

erase: /* Store::erase, and evict */
  STEP(holder[STRIPE_OF(key)] == 0 -> lock_and_search());
  if
  :: row != 0 && (victim == 0 || victim == row) ->
    STEP(LOCK(POOL_LOCK(me), false));
    STEP(unlink_and_give_back());
    apply();
    STEP(unlock(POOL_LOCK(me)))
  :: else
  fi;
  STEP(unlock(stripe); key = 0; row = 0; victim = 0; bucket = 0);
  if
  :: wanted != 0 -> goto write
  :: else -> goto next_call
  fi;

gone:
  repair();
  goto next_call
}

/* Its answer counts if the stripe was free, and has not changed since. */
proctype reader() {
  byte key, row, bucket, seen;
  atomic {
    is_open;
    select (key : 1 .. KEYS);
    watched = (holder[STRIPE_OF(key)] == 0 -> STRIPE_OF(key) + 1 : 0)
  };
  search();
  atomic { TOUCH_ROW(row); seen = value[row]; row = (row != 0); bucket = 0 };
  d_step {
    assert(holder[STRIPE_OF(key)] != 0 || (watched == 0 && !FAULT_READER_IGNORES_VERSION) ||
           (row == present[key] && (row == 0 || seen == key)));
    key = 0; row = 0; seen = 0; watched = 0
  }
}

/* Object::grow. A writer asks until it has an answer, so a successor gets the same request. */
proctype daemon() {
  byte ready_rows;
gone:
  ready_rows = (FAULT_SUCCESSOR_TRUSTS_PAGES -> value_pages : ready);
end:
  asked > ready;
  if
  :: ready_rows < asked ->
    STEP(ready = (FAULT_PUBLISHES_FIRST -> asked : ready); value_pages = asked);
    STEP(index_pages = asked; ready_rows = asked)
  :: else
  fi;
  STEP(ready = ready_rows);
  goto end
}

/* Everything at once has too many states. So each scene gives the table some keys, and then tries
 * all choices of so many calls and deaths, in all orders. */
#define SCENE(keys, most_calls, most_deaths) given = keys; calls = most_calls; deaths = most_deaths

init {
  atomic {
    c_code { now.fault = getenv("FAULT") ? atoi(getenv("FAULT")) : 0; };
    if
    :: !NEEDS_READER && !NEEDS_TWO_WRITERS -> SCENE(0, 5, 2)
    :: !NEEDS_TWO_WRITERS ->
      if
      :: SCENE(FIRST_ROWS, 2, 1)
      :: SCENE(ROWS, 1, 1)
      fi;
      run reader()
    :: !NEEDS_READER ->
      if
      :: SCENE(0, 2, 2)
      :: SCENE(FIRST_ROWS, 2, 2)
      :: SCENE(ROWS, 2, 2)
      fi;
      run writer(1)
    fi;
    run writer(0);
    run daemon()
  }
}
