# The collectives' tests on the other kinds of simulated machine; tools/test runs them on the first.
# shellcheck shell=bash
source "${0%/*}/simulated.sh"

for part in bits fault order; do build_for_test "cuda/collective_${part}_test"; done

passes() { run 0 simulated "${@:3}" 3 "$build/tests/cuda/collective_$1_test" "$2"; }

on_machine() {
  passes order '*' "$@"
  passes fault '*' "$@"
  passes bits 'every_form*' "$@"
  passes bits '*mix' "$@"
}

test_late_schedule() { on_machine --no-peer-access; }

test_eager_schedule() {
  on_machine --schedule=eager
  on_machine --schedule=eager --no-peer-access
}

test_random_schedule() {
  on_machine --schedule=random --seed=1
  on_machine --schedule=random --seed=2 --no-peer-access
}

test_long_shares_are_staged() { passes bits '*share*' --no-peer-access; }

test_broken_peer_copies() { passes bits '*every_form*' --broken-peer-copies; }

test_no_pools() { passes order '*regrow*' --no-pools; }

# The first half of the calls covers the first round.
test_a_failed_wait_or_record_leaves_no_buffer_unguarded() {
  local name call
  passes fault 'a_failed_driver_call*' --statistics=counts
  for name in cuStreamWaitEvent cuEventRecord; do
    for call in $(seq "$(jq ".functions.$name / 2 | floor" counts)"); do
      passes fault 'a_failed_driver_call*' --fail-at="$name:$call"
    done
  done
}

run_tests
