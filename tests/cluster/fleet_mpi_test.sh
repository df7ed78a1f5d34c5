# Collectives between real processes, and what happens when one goes wrong.
# shellcheck shell=bash
source "${0%/*}/../tools/harness.sh"
source "$root/tests/tools/mpi.sh"

use_job() {
  use_mpi "$1"
  run 0 ninja -C "$build/.." build/tests/cluster/fleet_job
  job=$build/tests/cluster/fleet_job
  export PARDEV_CHANNEL=$channel
}

test_a_mismatch_is_named_and_the_next_call_is_right() {
  use_job mpich
  run 0 launch 2 "$job" mismatch
  contains out 'FAILED_PRECONDITION after '
  contains out 'replica 3 has shape [2], but replica 0 has shape [1] (replica 3 is in process 1)'
  equal "$(grep -c '^sum 10$' out)" 2
}

test_a_stalled_replica_is_named_and_catches_up() {
  use_job openmpi
  run 0 launch 2 "$job" stall
  contains out 'replica 3 did not arrive by the deadline'
  contains out '(replica 3 is in process 1)'
  equal "$(grep -c '^sum 10$' out)" 2
}

test_a_frozen_process_is_named_and_the_job_ends() {
  use_job openmpi
  launch_fails 2 "$job" freeze
  contains out 'DEADLINE_EXCEEDED'
  contains out 'is in process 1)'
}

test_a_process_that_is_killed_in_a_run_ends_the_job() {
  use_job openmpi
  launch_fails 3 "$job" kill
  equal "$(grep -c '^sum 21$' out)" 1
}

test_memory_does_not_grow_with_the_processes_times_the_tensor() {
  use_job openmpi
  run 0 launch 4 "$job" 33554432 cpu:0
  contains out '33554432 bytes, all 10'
  (($(sed -n 's/ KiB more//p' out) < 16384)) || fail "$(cat out)"
}

test_a_count_past_two_to_the_31_is_chunked() {
  [[ -n ${PARDEV_LARGE_TESTS:-} ]] || skip 'it needs 5 GB of memory; set PARDEV_LARGE_TESTS=1'
  use_job openmpi
  launch_seconds=600 run 0 launch 2 "$job" 2147483656 cpu:0
  contains out '2147483656 bytes, all 3'
}

run_tests
