# The command and the examples, on simulated machines of each kind.
# shellcheck shell=bash
source "${0%/*}/simulated.sh"
source "${0%/*}/../examples/made_up_data.sh"

build_for_test cuda/memory_test
make_data 1280 # ten whole batches
three=GPU:0,GPU:1,GPU:2
machines=(--schedule=late --schedule=eager --schedule=random --no-peer-access --no-pools
  --broken-peer-copies)

test_three_simulated_gpus_are_listed() {
  run 0 simulated 3 pardev devices --json
  holds '.[0] | map(select(.type == "GPU")) | length == 3 and all(.description | test("simulated"))'
}

cases_pass() {
  local machine
  for machine in "${machines[@]}"; do
    run 0 simulated "$machine" 3 pardev check --devices "$three" "$1"
    equal "$(tail -n 1 out)" "$(wc -l <"$1") passed, 0 failed"
  done
  for machine in "${machines[@]:2:3}"; do
    run 0 simulated "$machine" 3 pardev check --devices GPU:0,CPU:0,GPU:1 "$1"
    equal "$(tail -n 1 out)" "$(wc -l <"$1") passed, 0 failed"
  done
}

outside_cases_pass() {
  [[ -e $root/../shared/cases/$1 ]] || skip "no ../shared/cases/$1 beside the checkout"
  skip_if_sanitized 'the plain build runs them'
  cases_pass "$root/../shared/cases/$1"
}

test_the_conformance_suite_passes_and_finds_no_op_lacking() {
  run 0 simulated 2 pardev check --devices GPU:0,GPU:1
  [[ $(cat out) =~ ^[0-9]+' passed, 0 failed'$ ]] || fail "$(cat out)"
}

test_our_cases() { cases_pass "$root/tests/tools/cases.jsonl"; }

test_onnx_cases() { outside_cases_pass onnx.jsonl; }

test_horovod_cases() { outside_cases_pass horovod.jsonl; }

test_training_matches_the_cpus_and_a_warm_step_neither_waits_nor_allocates() {
  run 0 simulated 3 train_mlp --data "$data" --devices "$three" --mode async --steps 2 --json
  mv out two_steps
  run 0 train_mlp --data "$data" --cpus 3 --steps 2 --json
  holds '.[0].replicas_identical and (.[0].loss - .[1].loss | fabs < 1e-4)' two_steps out

  # The driver's own counts, which know nothing of ours. Start-up races vary them by up to four.
  run 0 simulated --statistics=short 3 train_mlp --data "$data" --devices "$three" --mode async --steps 4 --json
  run 0 simulated --statistics=long 3 train_mlp --data "$data" --devices "$three" --mode async --steps 10 --json
  holds '.[0] | .replicas_identical and .warm_allocations == 0 and .warm_host_waits == 0'
  holds 'map([.device_allocations, .pinned_allocations, .blocking_waits]) | transpose |
    all(.[1] - .[0] < 6)' short long
}

test_training_gives_the_same_bits_on_any_layout_and_in_any_mode() {
  skip_if_sanitized 'the plain build runs it'
  run 0 simulated 3 train_mlp --data "$data" --devices "$three" --mode eager --steps 5 --json
  mv out spread
  run 0 simulated --schedule=random 1 train_mlp --data "$data" --devices GPU:0,GPU:0,GPU:0 --mode run --steps 5 --json
  mv out together
  run 0 simulated 3 train_mlp --data "$data" --devices "$three" --mode function --steps 5 --json --trace trace
  holds '.[0].traceEvents | map(select(.name == "allreduce").tid) | unique | length == 3' trace
  holds '.[0] | .warm_allocations == 0 and .warm_host_waits == 0'
  holds 'map(.weights_hash) | unique | length == 1' spread together out
}

test_the_example_with_its_own_kernel_counts_labels_and_names_a_bad_one() {
  run 0 simulated 3 own_kernel
  equal "$(xargs <out)" 'label 0: 1 label 1: 2 label 2: 1 label 3: 3'
  refused 1 'one_hot on GPU:2: label 9 has no column' simulated 3 own_kernel 9
}

test_copies_are_right_where_peers_or_pools_are_missing_or_broken() {
  local machine
  for machine in "${machines[@]:3}"; do
    run 0 simulated "$machine" 3 "$build/tests/cuda/memory_test" '*cop*'
  done
  run 0 simulated --no-pools 3 "$build/tests/cuda/memory_test" '*memory*'
  run 0 simulated --no-pools 3 "$build/tests/cuda/memory_test" 'running_out*'
}

run_tests
