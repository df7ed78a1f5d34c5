# tools/with-simulated-gpus: its exit status, its flags and its refusals. The flags that change the
# GPUs themselves are tested beside the checks that they bear on.
# shellcheck shell=bash disable=SC2016
source "${0%/*}/../cuda/simulated.sh"

sample=$build/tests/simulator/sample
found=86
if has_simulator; then ninja --quiet build/tests/simulator/sample || exit; fi

test_the_command_keeps_its_status_its_streams_and_its_arguments() {
  run 0 simulated 1 "$sample"
  equal "$(cat err)" ''
  run 7 simulated 1 sh -c 'cat; printf "[%s]" "$@"; exit 7' - --help 'a b' '$HOME' '' <<<in
  equal "$(cat out)" $'in\n[--help][a b][$HOME][]'
  run 143 simulated 1 sh -c 'kill $$'
  refused 127 'not found' simulated 1 no-such-command
  ln -s /bin/false a=b
  run 1 simulated 1 ./a=b
}

test_a_finding_in_any_process_fails_the_run() {
  refused $found 'leak: retained context: 1 left at exit' simulated 1 "$sample" leak
  refused $found 'context: cuDeviceGetCount: cuInit has not' simulated 1 "$sample" early
  refused $found 'made 2 finding(s)' \
    simulated 1 sh -c 'cd /; exec 2>/dev/null; "$0" leak & "$0" leak; wait; "$0"' "$sample"
  contains err 'retained context'
}

test_a_program_that_gives_up_is_not_blamed_for_leaks() { run 3 simulated 1 "$sample" 3; }

test_the_machine_is_the_one_asked_for() {
  run 0 simulated --driver-version=12080 64 "$sample"
  contains out '12080 64 '
  run 1 simulated 0 "$sample"
  contains out 'error 100'
}

test_a_seed_repeats_its_schedule() {
  run 0 simulated --schedule=random --seed=1 1 "$sample"
  equal "$(simulated --schedule=random --seed=1 1 "$sample")" "$(cat out)"
  [[ $(simulated --schedule=random --seed=2 1 "$sample") != "$(cat out)" ]]
}

test_statistics_have_a_line_for_each_process() {
  run 0 simulated --statistics=counts.json 1 sh -c 'cd /; "$0"; "$0"' "$sample"
  holds 'length == 2 and all(.functions.cuMemsetD8Async == 32 and .pinned_allocations == 1 and
    .calls == (.functions | add) and .injected == null)' counts.json
  run 1 simulated --statistics=counts.json --fail-at=4 1 "$sample"
  holds 'map(.injected) == ["cuDevicePrimaryCtxRetain"]' counts.json
}

test_variables_come_only_from_flags_and_are_checked_again() {
  PARDEV_SIM_FAIL_AT=1 run 0 simulated 1 "$sample"
  refused $found 'options: PARDEV_SIM_SCHEDULE needs late' \
    simulated 1 env PARDEV_SIM_SCHEDULE=soon "$sample"
  refused $found "options: PARDEV_SIM_GPUS needs a number up to 64, not '65'" \
    simulated 1 env PARDEV_SIM_GPUS=65 "$sample"
  refused $found 'options: cannot write statistics' \
    simulated 1 env PARDEV_SIM_STATISTICS=. "$sample"
}

test_kernels_are_compiled_from_the_files_that_are_named() {
  echo 'extern "C" __global__ void twice(int *x) { *x *= 2; }' >'my kernel.cu'
  run 0 simulated '--kernels=my kernel.cu' 1 sh -c 'nm -D "$PARDEV_SIM_KERNELS"'
  contains out ' T twice'
  echo '__global__ void k() {} void f() { k<<<1, 1>>>(); }' >runtime.cu
  echo kept >counts.json
  refused 2 "cannot compile 'runtime.cu'" \
    simulated --kernels=runtime.cu --statistics=counts.json 1 true
  equal "$(cat counts.json)" kept
}

test_the_manual_has_every_flag_of_the_help() {
  run 0 simulated --help
  local flag
  grep -oE -- '--[a-z-]+' out | while read -r flag; do
    contains "$root/docs/simulator.md" "$flag"
  done
  contains out 'Usage: tools/with-simulated-gpus'
}

test_bad_input_is_refused_before_the_command_runs() {
  local words text
  while IFS='|' read -r words text; do
    read -ra words <<<"$words"
    refused 2 "$text" simulated "${words[@]}" touch ran
  done <<'END'
|from 0 to 64, not 'touch'
65|from 0 to 64, not '65'
08|from 0 to 64
1.5|from 0 to 64
18446744073709551617|from 0 to 64
-1|unknown flag '-1'
--fast 1|unknown flag '--fast'
1 --no-pools|options go before the number
--schedule=soon 1|--schedule needs late, eager or random
--seed 1|--seed needs a number
--seed=-1 1|--seed needs a number
--memory=8G 1|--memory needs a positive number
--stuck-nccl=0 1|--stuck-nccl needs a positive number
--patience=99999999999 1|--patience needs a number
--fail-at=cuInit:0 1|counting from 1
--fail-at=cuMemAloc:1 1|names no function of the driver, cuBLAS or NCCL: 'cuMemAloc'
--sticky 1|--sticky needs --fail-at
--kernels= 1|--kernels needs a path
--kernels=absent.cu 1|there is no file 'absent.cu'
--statistics=absent/counts.json 1|cannot write to
--build=. 1|is not a build folder
END
  [[ ! -e ran ]]
  refused 2 'it needs a number of GPUs and a command' simulated 1
  echo 'cuda_choice = without_cuda' >config.ninja
  refused 2 'needs the CUDA toolkit' simulated --build=. 1 true
}

run_tests
