# Searches every state of the two protocol models with spin. Each broken variant must be caught, and
# by the property that it breaks.
# shellcheck shell=bash
source "${0%/*}/../tools/harness.sh"

# search MODEL OPTIMIZATION [SPIN_FLAG...]: leaves the verifier's report in ./out.
search() {
  command -v spin >/dev/null || skip 'spin is not installed'
  skip_if_sanitized 'the models use nothing of this build'
  cp "$root/tests/collective/$1.pml" .
  run 0 spin "${@:3}" -a "$1.pml"
  run 0 gcc -w "$2" -DSAFETY -DNOFAIR pan.c -o pan
  run 0 ./pan -n -w22
}

is_sound() {
  search "$1" -O1
  contains out 'errors: 0'
  if grep -E 'too small|not completed|out of memory' out; then fail 'the search was cut short'; fi
}

# is_caught MODEL VARIANT REASON
is_caught() {
  search "$1" -O0 "-DBROKEN_$2"
  grep -q "^pan:1: .*$3" out || fail "$2 did not fail with $3: $(head -n 20 out)"
}

test_the_rendezvous_is_sound() { is_sound rendezvous; }

test_a_broken_rendezvous_is_caught() {
  is_caught rendezvous TRUST_OWN_ABORT all_agree
  is_caught rendezvous OUTCOME_BY_NUMBER all_agree
  is_caught rendezvous READ_BEFORE_COMMIT call_is_committed
  is_caught rendezvous ONE_ENTRY entry_is_intact
  is_caught rendezvous NO_CLOSING_BARRIER buffer_is_lent
  is_caught rendezvous SKIP_TAKES_NO_NUMBER same_call
  is_caught rendezvous LEAVE_WITHOUT_CLOSING 'invalid end state'
}

test_the_wait_is_sound() { is_sound wait; }

test_a_broken_wait_is_caught() {
  is_caught wait NO_TEST_AFTER_ARMING _is_seen
  is_caught wait RING_BEFORE_STORE store_is_seen
  is_caught wait RINGS_NOT_COUNTED _is_seen
  is_caught wait WAKE_ONE _is_seen
  is_caught wait CANCEL_WITHOUT_WAKING cancellation_is_seen
  is_caught wait SLEEP_WITHOUT_DEADLINE deadline_is_seen
}

run_tests
