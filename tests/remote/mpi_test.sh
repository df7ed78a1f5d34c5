# Clients and workers as real processes.
# shellcheck shell=bash
source "${0%/*}/../tools/harness.sh"
source "$root/tests/tools/mpi.sh"
source "$root/tests/examples/made_up_data.sh"

make_data 300

test_six_remote_replicas_train_to_the_same_weights() {
  use_mpi openmpi
  local train=(train_mlp --json --data "$data" --steps 3)
  run 0 "${train[@]}" --cpus 6
  mv out here
  run 0 launch 3 "${train[@]}" --remote --cpus 3
  mv out three_and_three
  use_mpi mpich
  run 0 launch 1 "${train[@]}" --remote --mode async : \
    -np 1 pardev worker --cpus 1 : -np 1 pardev worker --cpus 5
  holds 'length == 3 and all(.replicas == 6 and .replicas_identical) and
    (map([.weights_hash, .loss, .test_accuracy]) | unique | length == 1)' here three_and_three out
}

test_remote_devices_pass_the_conformance_suite() {
  use_mpi openmpi
  run 0 pardev check
  local cases
  cases=$(tail -1 out)
  run 0 launch 2 pardev check --remote
  equal "$(cat out)" "$cases"
}

test_the_example_runs_its_own_kernel_on_two_workers() {
  use_mpi mpich
  run 0 launch 3 remote
  equal "$(cat out err)" '2^3 + 3^3 = 35'
}

test_the_remote_workloads_run() {
  use_mpi mpich
  run 0 launch 2 pardev bench --remote --quick --json remote-op-sync remote-op-async remote-copy-64
  holds 'length == 3 and all(.us > 0)'
  refused 1 'needs workers' pardev bench remote-op-sync
}

test_a_job_needs_a_client_and_a_worker() {
  use_mpi mpich
  launch_fails 2 pardev worker
  contains err 'rank 0 is the client'
  launch_fails 1 pardev devices --remote
  contains err 'no other process to be a worker'
}

run_tests
