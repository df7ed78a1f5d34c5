# pardev check --cluster and pardev bench --cluster, as real processes.
# shellcheck shell=bash
source "${0%/*}/harness.sh"
source "$root/tests/tools/mpi.sh"

cases=$root/tests/tools/cases.jsonl

# case_of NAME OP REPLICAS INPUTS OUTCOME: each number in the last two becomes an int32 scalar.
case_of() {
  jq -nc --arg name "$1" --arg op "$2" --argjson replicas "$3" "{inputs: $4, $5} |
    (.. | numbers) |= {dtype: \"int32\", shape: [], data: [.]} | {\$name, \$op, \$replicas} + ."
}

test_the_cases_pass_across_three_processes() {
  use_mpi openmpi
  run 0 launch 3 pardev check --cluster "$cases"
  equal "$(cat out err)" "$(wc -l <"$cases") passed, 0 failed"
}

test_so_they_do_on_simulated_gpus() {
  use_mpi mpich
  [[ $(configured cuda_choice) == with_cuda ]] || skip 'built without CUDA'
  grep -E '"name": "(collective|tree order|uneven gather|odd shape|splits)"' "$cases" >some
  run 0 launch 2 "$root/tools/with-simulated-gpus" 2 pardev check --cluster --devices 'GPU:*' some
  equal "$(cat out)" '5 passed, 0 failed'
}

test_rank_0_reports_what_went_wrong_in_any_process() {
  use_mpi mpich
  {
    case_of 'wrong far away' neg 4 '[[1, 2, 3, 4]]' 'outputs: [[-1, -2, -3, 4]]'
    case_of 'wrong alone' neg 1 '[1]' 'outputs: [1]'
    case_of 'fails far away' div 2 '[1, [1, 0]]' 'error: "INVALID_ARGUMENT"'
    case_of 'spread' local_replica_count 4 '[]' 'outputs: [2]' | sed s/int32/int64/
    echo '{'
  } >mixed
  launch_fails 1 pardev check --cluster mixed : -np 1 pardev check --cluster not_read
  equal "$(grep -E '^FAIL|passed' out)" \
    'FAIL wrong far away (mixed:1): output 0, replica 3, index []: got -4, expected 4
FAIL wrong alone (mixed:2): output 0, replica 0, index []: got -1, expected 1
2 passed, 3 failed'
  equal "$(grep -c mixed:5 err)" 1
}

test_a_step_is_timed_across_two_processes() {
  use_mpi mpich
  source "$root/tests/examples/made_up_data.sh"
  make_data 128
  run 0 launch 2 pardev bench --cluster --cpus 1 --quick --json --data "$data" train-step \
    {allreduce,mpi-allreduce,reducescatter,allgather,broadcast,alltoall,named-allreduce}-4100
  holds 'length == 8 and .[0].workload == "train-step" and all(.us > 0 and .processes == 2)'
}

test_what_cannot_run_on_a_cluster_is_refused() {
  refused 2 "unknown workload 'op-single' for --cluster" pardev bench --cluster op-single
  refused 2 'needs a file of cases' pardev check --cluster
  refused 2 'not both' pardev check --cluster --remote "$cases"
}

test_without_mpi_the_cause_is_named() {
  unset PARDEV_CHANNEL
  mkdir bin lib
  cp "$build"/bin/{pardev,train_mlp} bin
  cp -a "$build"/lib/libpardev.so* lib
  refused 1 'there is no channel for MPI' bin/pardev check --cluster "$cases"
  refused 1 'there is no channel for MPI' bin/train_mlp --cluster
}

run_tests
