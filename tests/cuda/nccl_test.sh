# Which calls reach NCCL, by the simulator's counts, and an NCCL that is stuck, failing or missing.
# shellcheck shell=bash
source "${0%/*}/simulated.sh"

sound=$build/tests/cuda/nccl_test
faults=$build/tests/cuda/nccl_faults
if [[ $(configured nccl_choice) == with_nccl ]]; then
  for program in nccl_test nccl_faults collective_order_test; do build_for_test "cuda/$program"; done
else
  run() { skip 'this build has no NCCL'; }
fi

# passes PROGRAM PATTERN OPTION...: a hang, a finding or a leak fails it too.
passes() {
  run 0 simulated --statistics=counts "${@:3}" 3 timeout 60 "$1" "$2"
  contains out '[       OK ]'
}

calls_of() { jq --arg name "$1" '.functions[$name] // 0' counts; }

# Four calls on three GPUs; then four devices on two.
test_each_call_has_one_rank_on_each_gpu() {
  passes "$sound" the_host_waits_for_no_warm_call
  equal "$(calls_of ncclCommInitRankConfig) $(calls_of ncclAllReduce)" '3 12'
  passes "$sound" 'devices_that_share*'
  equal "$(calls_of ncclCommInitRankConfig)" 2
}

test_nccl_is_not_even_loaded_for_other_calls() {
  passes "$sound" 'what_nccl_would_change*'
  equal "$(calls_of ncclGetVersion)" 0
  passes "$build/tests/cuda/collective_order_test" '*'
  equal "$(calls_of ncclGetVersion)" 0
}

test_other_machines() {
  passes "$sound" '*' --schedule=eager --no-peer-access
  passes "$sound" '*' --schedule=random --seed=1
  passes "$sound" '*regrow*' --no-pools
}

test_nccl_is_kept_off_links_that_do_not_work() {
  passes "$sound" 'two_gpus*' --broken-peer-copies --patience=2000
  equal "$(calls_of ncclGetVersion)" 0
}

test_communicators_that_are_forced_to_block() { NCCL_COMM_BLOCKING=1 passes "$sound" '*regrow*'; }

# Without pools, a free blocks in the driver.
test_a_stuck_call_is_aborted_whatever_the_threads_are_doing() {
  local name
  for name in during_a_read during_a_free during_pinning_and_loading with_a_full_launch_queue \
    while_later_calls_keep_coming when_the_context_closes; do
    passes "$faults" "stuck_$name" --stuck-nccl=2 --no-pools
  done
  passes "$faults" stuck_during_a_read --stuck-nccl=2 --schedule=eager
}

test_calls_that_keep_ending_are_left_alone() { passes "$faults" 'a_long_run*'; }

test_a_failure_of_each_call_in_turn_is_named() {
  local call
  for call in ncclGetVersion:1 ncclGetUniqueId:1 ncclCommInitRankConfig:{1..3} ncclGroupEnd:{1..3} \
    ncclAllReduce:{1..6} ncclCommGetAsyncError:{1..9}; do
    passes "$faults" 'one_failure*' --fail-at="$call"
    grep -qiE '^error: .*nccl.* failed' out || fail "$call: $(cat out)"
  done
  passes "$faults" 'one_failure*' --fail-at=ncclCommAbort:1
}

# passes_with_own_nccl PATTERN
passes_with_own_nccl() {
  # shellcheck disable=SC2016
  run 0 simulated 3 bash -c 'LD_LIBRARY_PATH=$PWD:$LD_LIBRARY_PATH "$0" "$1"' "$faults" "$1"
  contains out '[       OK ]'
}

test_a_missing_nccl_is_named() {
  : >libnccl.so.2
  passes_with_own_nccl missing
}

test_so_is_an_old_one() {
  {
    echo 'int ncclGetVersion(int *version) { *version = 22605; return 0; }'
    printf 'void nccl%s(void) {}\n' Get{ErrorString,UniqueId} Group{Start,End} AllReduce \
      Comm{InitRankConfig,GetAsyncError,Abort}
  } | gcc -shared -fPIC -x c - -o libnccl.so.2
  passes_with_own_nccl too_old
}

run_tests
