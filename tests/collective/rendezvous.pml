/* The commit-or-abort word, the two entries and the closing barrier of src/collective/rendezvous.c.
 *
 * A compare-and-swap loop is one step here, since it acts on the one value that it last read. A
 * wait is a guard; wait.pml shows that a waiter sees every change. model_test.sh runs this, and
 * each BROKEN_ variant. A deadlock shows as an invalid end state. */
#define REPLICAS 3
#define CALLS 3 /* the third is the first to write over an entry that was read */

/* The word. */
byte open_number;
byte arrivals;
bit commits_bit;
bool closed;

byte synced;

/* An entry holds the call's number, and its place in its owner's program; both from 1. */
typedef Entry { byte number; byte place; bool is_staged };
Entry entries[2 * REPLICAS];

/* For the properties alone. */
byte lent_to[REPLICAS]; /* the number, from 1, of the call that has the replica's buffers */
bool committed[CALLS];
bool reported_failed[CALLS];

/* Each property has a name, which the verifier prints. */
bool all_agree = true, call_is_committed = true, entry_is_intact = true, same_call = true;
bool buffer_is_lent = true, failure_has_cause = true;
bool any_fault;
#define require(property, condition) property = (condition); assert(property)

#ifdef BROKEN_ONE_ENTRY
#define entry_of(replica) entries[2 * (replica)]
#else
#define entry_of(replica) entries[2 * (replica) + commits]
#endif

#define is_decided (open_number != number || closed)

inline abort_call() {
  d_step {
    any_fault = true;
    if
    :: !is_decided -> open_number++; arrivals = 0
    :: else
    fi
  }
}

/* A deadline or a cancellation may strike any wait at any time, even just after the decision. A
 * wait may also have neither, so that no deadlock hides behind them. */
inline await_decision() {
  if
  :: abort_call();
#ifdef BROKEN_TRUST_OWN_ABORT
     goto decided
#endif
  :: skip; is_decided
  fi;
#ifdef BROKEN_OUTCOME_BY_NUMBER
  is_committed = open_number != number;
#else
  is_committed = commits_bit != bit_on_arrival;
#endif
  bit_on_arrival = 0
}

inline arrive() {
  if
  :: d_step { is_decided -> is_committed = false }
  :: d_step {
       !is_decided && arrivals == REPLICAS - 1 ->
       open_number++; arrivals = 0; commits_bit = 1 - commits;
       is_committed = true; committed[number] = true;
       require(all_agree, !reported_failed[number])
     }
  :: d_step { !is_decided && arrivals < REPLICAS - 1 -> arrivals++; bit_on_arrival = commits_bit };
#ifdef BROKEN_READ_BEFORE_COMMIT
     read_entries();
#endif
     await_decision()
  fi
}

/* One step is enough: whatever a peer writes between two reads, it can also write before both. */
inline read_entries() {
  d_step {
    require(call_is_committed, committed[number]);
    all_staged = true;
    for (peer : 0 .. REPLICAS - 1) {
      require(entry_is_intact, entry_of(peer).number == number + 1);
      require(same_call, entry_of(peer).place == place + 1);
      all_staged = all_staged && entry_of(peer).is_staged
    }
    peer = 0
  }
}

inline touch_buffers() {
  d_step {
    for (peer : 0 .. REPLICAS - 1) { require(buffer_is_lent, lent_to[peer] == number + 1) }
    peer = 0
  }
}

inline sync() {
  d_step { syncs++; synced++ }
  synced >= syncs * REPLICAS
}

inline make_call() {
  atomic {
    place < CALLS ->
    entry_of(self).number = number + 1;
    entry_of(self).place = place + 1;
    lent_to[self] = number + 1;
    /* One large input makes a call large, so one replica's choice covers both kinds. */
    if
    :: entry_of(self).is_staged = true
    :: self == 0 -> entry_of(self).is_staged = false
    fi
  }
  arrive();
decided:
  atomic {
    require(all_agree, is_committed == committed[number]);
    require(failure_has_cause, is_committed || any_fault);
    reported_failed[number] = !is_committed
  }
  if
  :: is_committed ->
     read_entries();
     if
     :: !all_staged ->
        touch_buffers();
#ifndef BROKEN_NO_CLOSING_BARRIER
        sync()
#endif
     :: else
     fi
  :: else
  fi;
  d_step {
    commits = commits ^ is_committed;
    lent_to[self] = 0; is_committed = false; all_staged = false;
    number++; place++
  }
}

inline skip_call() {
#ifdef BROKEN_SKIP_TAKES_NO_NUMBER
  d_step { any_fault = true; place++ }
#else
  abort_call();
  d_step {
    require(all_agree, !committed[number]);
    reported_failed[number] = true;
    number++; place++
  }
#endif
}

/* At each call a replica may make it, skip it (as after a cancellation), or return for good. */
active [REPLICAS] proctype replica() {
  byte self = _pid, place, number, syncs, peer;
  bit commits, bit_on_arrival;
  bool is_committed, all_staged;
  do
  :: make_call()
  :: atomic { place < CALLS -> skip_call() }
  :: atomic {
       any_fault = any_fault || place < CALLS;
#ifndef BROKEN_LEAVE_WITHOUT_CLOSING
       closed = true;
#endif
       place = 0; number = 0; syncs = 0; commits = 0; /* fewer states */
       break
     }
  od
}
