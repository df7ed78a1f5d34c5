# tools/gpu-check and tools/gpu-pack, short of a whole run, which takes minutes.
# shellcheck shell=bash disable=SC2016
source "${0%/*}/harness.sh"

# with_runner SCRIPT: runs it where the runner and the stages are defined, and reports to ./report.
with_runner() {
  root=$root bash -euo pipefail -c "source \"\$root/tools/gpu/runner.sh\"
    source \"\$root/tools/gpu/stages.sh\"; $1; write_report report Heading 3"
}

test_bad_usage_is_named() {
  refused 2 "'--fast'" "$root/tools/gpu-check" --fast
  refused 2 "'build devices'" "$root/tools/gpu-check" 'build devices'
  refused 2 "not '0'" "$root/tools/gpu-check" --time-scale=0
  refused 2 "'nowhere.jsonl'" "$root/tools/gpu-pack" nowhere.jsonl
}

test_without_a_build_the_report_says_so_and_the_run_fails() {
  OUT=results run 1 "$root/tools/gpu-check" --in=here cases targets
  contains results/gpu-check.txt 'GPUs:    none was seen'
  contains results/gpu-check.txt 'Result:  1 stage(s) FAILED'
  grep -q '^cases  *FAILED .* no build, or no GPU$' results/gpu-check.txt
  grep -q '^targets  *skipped .* nothing was timed$' results/gpu-check.txt
}

test_a_failed_stage_does_not_stop_the_rest() {
  run 0 with_runner 'a() { false; echo unreached; }; b() { skip "no tool"; }
    c() { echo "skipped: a part"; echo fine; }
    start_run logs 600; for name in a b c; do run_stage $name 600 $name; done'
  equal "$(awk '{ print $1, $2 }' out | xargs)" 'a FAILED b skipped c passed'
  contains report 'Result:  1 stage(s) FAILED'
  contains report 'Skipped in c: a part'
}

test_a_stage_that_hangs_is_ended_with_all_that_it_started() {
  run 0 with_runner 'hang() { flock lock timeout 600 sleep 600; }
    start_run logs 1; run_stage a 600 hang; run_stage b 600 true'
  grep -qE '^a +FAILED .*(stopped at its limit of 1 s|no time was left)' report
  grep -q '^b  *FAILED .* no time was left' report
  contains report UNFINISHED
  flock --wait 60 lock true
}

# sanitized_by SCRIPT: the sanitizer stage, with SCRIPT in the place of compute-sanitizer.
sanitized_by() {
  mkdir -p build/bin build/results
  printf '#!/bin/sh\n%s\n' "$1" | install /dev/stdin compute-sanitizer
  install /dev/null build/bin/pardev
  touch build/config.ninja
  echo 'A GPU' >build/results/gpus
  PATH=$PWD:$PATH run 0 with_runner 'export simulate=; use_pack none; nccl_of_python() { :; }
    start_run logs 600; run_stage sanitizer 600 stage_sanitizer'
}

test_the_sanitizer_s_verdict_is_the_stage_s() {
  sanitized_by true
  contains out passed
  sanitized_by 'case "$*" in *racecheck*" check "*) exit 99 ;; esac'
  grep -q 'FAILED .* errors under: racecheck$' out
  sanitized_by 'echo "Error: Device not supported"; exit 99'
  grep -q 'skipped .* does not support this device$' out
}

# judge STATUS FILTER: judges rows that just meet the targets, after FILTER has changed each.
judge() {
  jq -nc '{peer: "pardev", us: 1} + ({workload: "train-step", us: 100},
      {peer: "pytorch", workload: "train-step", us: 200},
      {workload: "tensor-copy-8", gb_per_s: 1000}, {workload: "tensor-add-8", gb_per_s: 850},
      {workload: "tensor-sum-8", gb_per_s: 900}) | '"$2" >rows
  run "$1" jq -rs -f "$root/tools/gpu/targets.jq" rows
}

test_targets_are_judged_only_on_real_figures() {
  judge 0 .
  contains err 'targets: 3 met'
  judge 1 'select(.us == 200).us = 199'
  contains err 'MISSED: a training step'
  judge 1 '., (select(.gb_per_s == 1000) | .peer = "pytorch" | .gb_per_s = 1001)'
  contains err 'MISSED: add, as a share of copy bandwidth is 0.849'
  judge 0 'select(.peer == "pardev")'
  contains err 'skipped: a training step'
  judge 77 '.simulated = true'
  contains err 'targets: 3 unjudged'
}

# judge_training STATUS FILTER: likewise, for one object of sound runs.
judge_training() {
  jq -n '{loss: 1, test_accuracy: 0.85, weights_hash: "a", replicas_identical: true,
      warm_allocations: 0} | {cpus_briefly: ., four_briefly: ., once: ., four: ., four_async: .}
      | '"$2" >runs
  run "$1" jq -rs --argjson accuracy 0.8 -f "$root/tools/gpu/training.jq" runs
}

test_each_fault_of_training_is_caught() {
  judge_training 0 .
  for fault in 'del(.four_briefly)' '.four.replicas_identical = false' '.once.loss = null' \
    '.four_briefly.loss = 1.0002' '.once.test_accuracy = 0.79' '.four.weights_hash = "b"' \
    '.four_async.warm_allocations = 1'; do
    judge_training 1 "$fault"
  done
}

test_bench_times_tensors_and_marks_simulated_rows() {
  run 0 pardev bench --json --quick tensor-{add,sum}-28
  holds 'map(.gb_per_s * .us * 1000 / 28 | round) == [6, 2] and all(has("simulated") | not)'
  [[ $(configured cuda_choice) == with_cuda ]] || skip "this build has no simulator"
  run 0 "$root/tools/with-simulated-gpus" --build="$build" 1 \
    pardev bench --json --quick --devices GPU:0,GPU:0 tensor-{copy,allreduce}-28
  holds 'length == 2 and all(.simulated)'
}

test_the_pack_s_programs_run_from_anywhere() {
  skip_if_sanitized 'the pack uses nothing of this build'
  dpkg-query -L dataset-fashion-mnist &>/dev/null || skip 'the data set is not installed'
  mkdir -p tree/tools 'far away'
  cp "$root"/tools/{gpu-pack,common.sh} tree/tools
  PARDEV_OFFLINE=1 run 0 tree/tools/gpu-pack "$root/tests/tools/cases.jsonl"
  cmp tree/gpu-pack/cases/cases.jsonl "$root/tests/tools/cases.jsonl"
  tar -xzf tree/gpu-pack/system.tar.gz -C 'far away'
  equal "$(far\ away/bin/ninja --version)" "$(/usr/bin/ninja --version)"
  LD_DEBUG=libs run 0 'far away/bin/jq' -n 1
  contains err 'calling init: far away/bin/../lib/libjq'
}

run_tests
