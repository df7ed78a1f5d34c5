# A short run of tools/stress.
# shellcheck shell=bash
source "${0%/*}/../tools/harness.sh"

stress() { PARDEV_OFFLINE=1 "$root/tools/stress" --in="$build/.." "$@"; }

test_random_programs_with_faults_agree_with_their_model() {
  local ops=15000
  [[ $(configured cflags) != *-fsanitize* ]] || ops=5000
  run 0 stress --seed=1 --ops=$ops
  contains out 'no hang, wrong value, growth or leak'
}

test_a_bad_argument_is_refused() {
  refused 2 "'0' is not a number from 1" stress --ops=0
  refused 2 "unknown argument '--fast'" stress --fast
}

run_tests
