/* The spin-then-sleep wait of src/base/wait.c, with the checks that patience.c puts around it.
 *
 * Three threads wait at two addresses, A and B, that share a bell. A is always stored to. A wait
 * for B ends in one way a run, so that a second wake-up never covers for a lost one.
 * model_test.sh runs this, and each BROKEN_ variant. */
#define THREADS 3
#define A 0
#define B 1

mtype = { by_store, by_cancellation, by_deadline };
mtype b_ends;

bool stored[2];
bool cancelled;
bool expired;
byte bell;

bool asleep[THREADS]; /* the kernel's queue for the futex */
bit awaited[THREADS];

inline futex_wait(value) {
  atomic {
    if
    :: bell == value -> asleep[_pid] = true
    :: skip /* the value differs, or a signal has come */
    fi
  }
#ifdef BROKEN_SLEEP_WITHOUT_DEADLINE
  !asleep[_pid]
#else
  atomic { !asleep[_pid] || (awaited[_pid] == B && expired) -> asleep[_pid] = false }
#endif
}

inline futex_wake() {
#ifdef BROKEN_WAKE_ONE
  atomic {
    if
    :: asleep[0] -> asleep[0] = false
    :: asleep[1] -> asleep[1] = false
    :: asleep[2] -> asleep[2] = false
    :: else
    fi
  }
#else
  d_step { asleep[0] = false; asleep[1] = false; asleep[2] = false }
#endif
}

inline ring() {
  seen = bell;
  if
  :: atomic {
       (seen & 1) && bell == seen ->
#ifdef BROKEN_RINGS_NOT_COUNTED
       bell = seen - 1
#else
       bell = seen + 1
#endif
     }
     futex_wake()
  :: else
  fi;
  seen = 0
}

inline store_and_wake(address) {
#ifdef BROKEN_RING_BEFORE_STORE
  ring();
  stored[address] = true
#else
  stored[address] = true;
  ring()
#endif
}

inline wait_for(address) {
  awaited[_pid] = address;
  do
  :: stored[address] -> break
  :: else ->
     if
     :: !is_sleeping -> if :: is_sleeping = true :: skip fi /* a spin or a yield */
     :: is_sleeping && address == B && (cancelled || expired) -> break
     :: else ->
        if
        :: armed -> futex_wait(armed); armed = 0
        :: else ->
           d_step { bell = bell | 1; armed = bell }
#ifdef BROKEN_NO_TEST_AFTER_ARMING
           futex_wait(armed); armed = 0
#endif
        fi
     fi
  od;
  atomic { is_sleeping = false; armed = 0 }
}

inline end_b() {
  if
  :: b_ends = by_store -> store_and_wake(B)
  :: b_ends = by_deadline -> expired = true
  :: b_ends = by_cancellation ->
     cancelled = true;
#ifndef BROKEN_CANCEL_WITHOUT_WAKING
     ring() /* waking all rings every bell */
#endif
  fi
}

active [THREADS] proctype thread() {
  byte seen, armed;
  bool is_sleeping;
  if
  :: _pid == 0 -> store_and_wake(A); wait_for(B)
  :: _pid == 1 -> end_b(); wait_for(A)
  :: _pid == 2 -> wait_for(A); wait_for(B)
  fi
}

#define sleeps_for(address) \
  ((asleep[0] && awaited[0] == address) || (asleep[1] && awaited[1] == address) || \
   (asleep[2] && awaited[2] == address))

/* Once nothing can move, it names what a sleeper has missed. */
active proctype judge() {
  bool store_is_seen, cancellation_is_seen, deadline_is_seen;
  atomic {
    timeout ->
    store_is_seen = !sleeps_for(A) && !(sleeps_for(B) && b_ends == by_store);
    cancellation_is_seen = !(sleeps_for(B) && b_ends == by_cancellation);
    deadline_is_seen = !(sleeps_for(B) && b_ends == by_deadline);
    assert(store_is_seen);
    assert(cancellation_is_seen);
    assert(deadline_is_seen)
  }
}
