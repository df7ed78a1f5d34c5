# Drivers that are missing, old or failing. SWEEP=all fails every call in turn, and not just some of
# each function's.
# shellcheck shell=bash
source "${0%/*}/simulated.sh"

tour=$build/tests/cuda/tour
build_for_test cuda/tour
stub=$(configured cuda)/lib64/stubs/libcuda.so

# What a failure may be reported as, by a library that called the driver or ran after it.
knock_on='out of memory|CUDA_ERROR_ILLEGAL_ADDRESS|NCCL failed'

# A failure of one of these loses work or a kernel, so it can never be passed over.
needed='cu(Init|LaunchKernel|MemcpyHtoDAsync|MemcpyDtoDAsync|StreamCreate|ModuleLoadData)|cublasGemm.*|ncclAllReduce'

test_no_driver_is_named() {
  ! ldconfig -p | grep -q 'libcuda\.so\.1' || skip 'this machine has a driver'
  need_simulator
  run 0 pardev devices
  contains out 'the NVIDIA driver is not installed'
}

test_the_stub_library_is_named() {
  need_simulator
  [[ -e $stub ]] || skip 'the toolkit has no stub library'
  ln -s "$stub" libcuda.so.1
  LD_LIBRARY_PATH=$PWD refused 1 "toolkit's stub library" train_mlp --devices GPU:0
}

test_the_stub_library_has_every_function_that_is_loaded() {
  need_simulator
  [[ -e $stub ]] || skip 'the toolkit has no stub library'
  nm -D --defined-only --format=just-symbols "$stub" | sort >exported
  printf '#include "cuda/driver.h"\nPDVI_DRIVER_FUNCTIONS(PDVI_FUNCTION_NAME)\n' |
    gcc -E -P -I"$root/src" -I"$root/include" -I"$(configured cuda)/include" - | tail -n 1 |
    grep -o 'cu[A-Za-z0-9_]*' | sort >loaded
  contains loaded cuMemAlloc_v2
  equal "$(comm -13 exported loaded)" ''
}

test_an_old_driver_and_one_with_no_gpu_are_named() {
  run 0 simulated --driver-version=12080 1 pardev devices
  contains out 'too old: it supports CUDA 12.8'
  run 0 simulated 0 pardev devices
  contains out 'finds no GPU'
}

# Prints FUNCTION:N for the calls to fail.
calls_to_fail() {
  jq -r --arg sweep "${SWEEP:-}" --argjson turn "$1" '.functions | to_entries[] | .key as $name | .value as $count |
    (if $sweep == "all" then range(1; $count + 1) else [1, ($count + 1) / 2 | floor][$turn] end) |
    "\($name):\(.)"' counts.json
}

# sweep TURN OPTION...: a hang, a crash, a finding or a leak ends it.
sweep() {
  local turn=$1 call name
  shift
  run 0 simulated --statistics=counts.json "${@/--sticky/--seed=0}" 2 "$tour"
  equal "$(xargs <out)" 'right right'
  for call in $(calls_to_fail "$turn"); do
    name=${call%:*}
    run 0 simulated "$@" --fail-at="$call" 2 timeout 30 "$tour"
    ! grep -qvE "^right$|$name|${name/#nccl*/NCCL}|$knock_on" out ||
      fail "$call: $(cat out)"
    [[ ! $name =~ ^($needed)$ ]] || grep -qv '^right$' out || fail "$call was not reported"
    echo "$call $(grep -c '^right$' out || true)" >>"${SWEEP_LOG:-log}"
  done
}

test_a_failed_call_is_an_error_that_names_it() { sweep 1; }

test_so_is_one_without_pools_or_peers() { sweep 0 --no-pools --no-peer-access; }

test_a_sticky_error_loses_the_gpu_and_says_so() {
  if [[ ${SWEEP:-} == all ]]; then sweep 0 --sticky; fi
  run 0 simulated --sticky --fail-at=cuLaunchKernel:4 2 "$tour"
  equal "$(grep -c 'CUDA_ERROR_ILLEGAL_ADDRESS.*lost until the process restarts' out)" 2
}

test_so_does_one_that_cublas_or_nccl_meets_first() {
  local call
  for call in cublasCreate cublasGemmEx_64 ncclCommInitRankConfig ncclAllReduce; do
    run 0 simulated --sticky --fail-at="$call:1" 2 "$tour"
    equal "$call $(grep -c 'CUDA_ERROR_ILLEGAL_ADDRESS.*lost until the process restarts' out)" "$call 2"
  done
}

# These launches lie around the tour's first NCCL call. Memory freed too soon would be a finding.
test_a_lost_gpu_leaves_the_others_their_memory_until_nccl_has_ended() {
  local launch
  for launch in {18..23}; do
    run 0 simulated --sticky --fail-at="cuLaunchKernel:$launch" 2 "$tour"
    contains out CUDA_ERROR_ILLEGAL_ADDRESS
  done
}

run_tests
