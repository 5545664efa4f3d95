/* A Spin model of src/shm/stripes.h: stripes, redo buffers and repair, where a process may die before
 * any step. Memory is sequentially consistent here, so the model says nothing about fences.
 *
 * Each stripe covers one record of two words. Writers add 1 to both words of a record, a
 * reader copies a record, and a sweeper repairs as the daemon does. Each FAULT_ macro breaks one rule,
 * to show that the checks can fail. */

#define SLOTS 2
#define STRIPES 2
#define WRITERS 3
#define SWEEPER (WRITERS + 1)
#define MOST_DEATHS 2

byte data[2 * STRIPES];
byte version[STRIPES];
byte holder[STRIPES]; /* a slot's number plus one, or 0 */

byte owner[SLOTS];  /* a process, or 0 */
byte wanted[SLOTS]; /* the stripe that it holds, or last went after */
byte mark[SLOTS];   /* the record that the redo buffer belongs at, plus one, or 0 */
byte redo[2 * SLOTS];

bool dead[SWEEPER + 1];
byte deaths;
byte running = WRITERS;
byte committed[STRIPES]; /* only for the checks: the additions that must have happened */

#define STEP(action)                                                                    \
  if                                                                                    \
  :: d_step { action }                                                                  \
  :: atomic { mortal && deaths < MOST_DEATHS -> deaths++; dead[me] = true; goto gone } \
  fi

#define IS_ORPHAN(slot) (owner[slot] != 0 && dead[owner[slot]])
#define IS_WHOLE(record) (data[2 * record] == committed[record] && data[2 * record + 1] == committed[record])

/* Stripes::take_over, of the slot `left`, whose owner `seen` was found dead. */
inline repair() {
#ifdef FAULT_REPAIRERS_MEET
  STEP(won = true);
#else
  STEP(won = owner[left] == seen; owner[left] = (won -> me : owner[left]));
#endif
  if
  :: won ->
    STEP(seen = mark[left]);
#ifndef FAULT_NO_REDO
    if
    :: seen != 0 ->
      STEP(data[2 * seen - 2] = redo[2 * left]);
      STEP(data[2 * seen - 1] = redo[2 * left + 1])
    :: else
    fi;
#endif
#ifndef FAULT_MARK_STAYS
    STEP(mark[left] = 0);
#endif
    STEP(seen = wanted[left]; won = holder[seen] == left + 1);
#ifdef FAULT_RELEASES_ANY_HOLDER
    won = true;
#endif
    if
#ifdef FAULT_SAME_VERSION
    :: won -> STEP(holder[seen] = 0)
#else
    :: won -> STEP(holder[seen] = 0; version[seen]++)
#endif
    :: else
    fi;
    STEP(owner[left] = 0; won = false)
  :: else
  fi;
  d_step { seen = 0; left = 0 }
}

proctype writer(byte me) {
  bool mortal = true, won;
  byte slot, record, left, seen;

  do /* Writer's constructor, and Stripes::await_slot */
  :: atomic { owner[0] == 0 -> owner[0] = me; slot = 0; break }
  :: atomic { owner[1] == 0 -> owner[1] = me; slot = 1; break }
  :: atomic { owner[1] != 0 && IS_ORPHAN(0) -> left = 0; seen = owner[0] }; repair()
  :: atomic { owner[0] != 0 && IS_ORPHAN(1) -> left = 1; seen = owner[1] }; repair()
  od;
  if
  :: record = 0
  :: me > 1 -> record = 1 /* the records are alike, so the first writer need not choose */
  fi;
  STEP(wanted[slot] = record);
  do /* Writer::lock, and Stripes::await_unlocked */
  :: atomic { holder[record] == 0 -> holder[record] = slot + 1; assert(IS_WHOLE(record)); break }
  :: atomic { holder[record] != 0 && IS_ORPHAN(holder[record] - 1) -> left = holder[record] - 1; seen = owner[left] };
    repair()
  od;
  STEP(redo[2 * slot] = data[2 * record] + 1);
  STEP(redo[2 * slot + 1] = data[2 * record + 1] + 1);
  STEP(mark[slot] = record + 1; committed[record]++);
  STEP(data[2 * record] = redo[2 * slot]);
  STEP(data[2 * record + 1] = redo[2 * slot + 1]);
  STEP(mark[slot] = 0);
  STEP(holder[record] = 0; version[record]++);
  STEP(owner[slot] = 0);
gone:
  atomic { running--; slot = 0; record = 0; left = 0; seen = 0; won = false }
}

/* Its copy counts if the stripe is free afterwards, with the version that it had before. */
proctype reader() {
  byte before, first, second;
  before = version[0];
  first = data[0];
  second = data[1];
  assert(holder[0] != 0 || version[0] != before || (first == second && first == committed[0]))
}

/* It comes when the writers have gone. Those that wait are the repairers that may die, or meet. */
proctype sweeper() {
  bool mortal = false, won;
  byte me = SWEEPER, left, seen;
gone:
  running == 0;
  do
  :: atomic { IS_ORPHAN(0) -> left = 0; seen = owner[0] }; repair()
  :: atomic { !IS_ORPHAN(0) && IS_ORPHAN(1) -> left = 1; seen = owner[1] }; repair()
  :: !IS_ORPHAN(0) && !IS_ORPHAN(1) -> break
  od;
  assert(IS_WHOLE(0) && IS_WHOLE(1) && holder[0] == 0 && holder[1] == 0 && owner[0] == 0 && owner[1] == 0)
}

init {
  atomic { run writer(1); run writer(2); run writer(3); run reader(); run sweeper() }
}
