# The conformance suite: it must pass sound devices, and above all tell what is wrong with others.
# shellcheck shell=bash
source "${0%/*}/harness.sh"

ninja --quiet build/tests/tools/toy.so || exit

# toy STATUS DEVICES [FLAG...]: toy/toy.h lists the devices' flaws.
toy() { run "$1" pardev check --plugin "$build/tests/tools/toy.so" --devices "${@:2}"; }

failed_cases() { awk '$1 == "FAIL" { print $2 }' out | paste -sd' '; }

# blames TEXT: every failure, and there is one, has TEXT in its line of suspicion.
blames() {
  local failures
  failures=$(grep -c '^FAIL ' out)
  equal "$(grep '^  suspect: ' out | grep -cF -- "$1")" "$failures"
  [[ $(tail -n 1 out) == *" passed, $failures failed" ]] || fail "the last line is $(tail -n 1 out)"
}

test_the_cpu_passes_and_every_built_in_op_has_a_case() {
  run 0 pardev check --verbose
  equal "$(grep -v '^ok ' out)" "$(grep -c '^ok ' out) passed, 0 failed"
  equal "$(sed -n 's|^ok \([a-z]*\)/.*|\1|p' out | uniq | paste -sd' ')" \
    'memory copies core ordering frees errors cancellation variables async functions ops collectives'
  (($(wc -l <out) > 500))
}

wrapped_cpu_passes() {
  run 0 pardev check --wrap "$1" --verbose
  contains out "ok core/matmul/float32 on ${1^^}:0"
  equal "$(grep -v '^ok ' out)" "$(grep -c '^ok ' out) passed, 0 failed"
}

test_a_parallel_device_passes() { wrapped_cpu_passes parallel; }

test_a_fault_device_passes() { wrapped_cpu_passes fault; }

test_a_recording_device_passes() {
  skip_if_sanitized 'the plain build runs it'
  wrapped_cpu_passes recording
}

test_the_core_is_enough_and_the_rest_is_listed() {
  toy 0 SOUND:0 --verbose
  contains out 'ok collectives/sum on 5 replicas'
  contains out 'SOUND:0 lacks, beyond the core: full (except float32), arange, '
  contains out 'unchecked, for want of a reference: toy_op'
  # Only ops that need no kernel may pass, though the host has one for each.
  equal "$(sed -n 's|^ok ops/\([a-z_]*\)/.*|\1|p' out | uniq | paste -sd' ')" \
    'identity stop_gradient reshape'
}

test_each_pair_of_devices_is_tried() {
  toy 0 SOUND:0,SOUND:1,SOUND:0 --case copies/between --verbose
  equal "$(sed -n 's/^ok .* on //p' out | paste -sd,)" \
    'SOUND:0 with SOUND:1,SOUND:0 with CPU:0,SOUND:1 with SOUND:0,SOUND:1 with CPU:0'
  toy 1 SOUND:0,NO_WAIT:0 --case ordering/between-devices
  blames "for a sibling's fence"
}

test_a_missing_fence_wait() {
  toy 1 NO_WAIT:0
  blames "\`wait_fence\` does not hold the queue back"
  equal "$(failed_cases)" "$(echo ordering/{read-after-write,copy-after-write,write-after-read} \
    ordering/{write-after-write,to-and-fro,two-producers})"
  contains out 'not run, until the failures above are mended: frees, errors, '
}

test_a_missing_wait_before_a_write() {
  toy 1 NO_WRITE_WAIT:0 --case ordering
  blames "when \`reads\` is false"
  toy 1 NO_WRITE_WAIT:0 --case frees
  equal "$(failed_cases)" frees/input-reused-under-another-queue
}

test_an_early_free() {
  toy 1 EARLY_FREE:0
  blames "an early free: \`free_after\`"
  equal "$(failed_cases)" "$(echo frees/{input-freed{,-under-two-readers},{output,variable}-freed})"
}

test_an_upload_out_of_turn() {
  toy 1 EAGER_UPLOAD:0 --case frees/input-reused-by-its-queue
  blames "\`copy\` from the host writes at once"
}

test_a_wrong_stride() {
  toy 1 WRONG_STRIDE:0
  blames "the \`transpose\` kernel: a wrong stride"
  equal "$(failed_cases)" core/transpose/float32
  contains out 'transpose([3,5]): result 0, index [0, 1]: got '
  grep '^FAIL' out >in_a_whole_run
  toy 1 WRONG_STRIDE:0 --case core/transpose
  equal "$(grep '^FAIL' out)" "$(cat in_a_whole_run)"
}

test_nothing_supported() {
  toy 1 NOTHING:0
  blames 'is in the mandatory core'
  equal "$(failed_cases)" \
    "$(echo core/{full,neg,relu,add,sub,mul,sum,transpose,matmul,assign_add}/float32)"
}

test_an_ignored_offset() {
  toy 1 NO_OFFSET:0 --case copies
  blames "\`copy\` ignores \`from_offset\`"
}

test_a_zero_of_the_wrong_sign() {
  toy 1 WRONG_ZERO:0 --case core
  blames "the \`neg\` kernel: NaN, infinity, a zero's sign"
  contains out 'got 0, expected -0'
}

test_a_hang_ends_the_run_and_is_named() {
  toy 1 STUCK:0 --timeout 1
  blames 'a fence that never passes'
  equal "$(failed_cases)" memory/scalar
}

test_a_crash_is_named() {
  ulimit -c 0
  toy $((128 + $(kill -l ILL))) KILLED:0 --case core
  equal "$(cat out)" 'FAIL core/matmul/float32 on KILLED:0: the process crashed'
}

test_cases_are_chosen_by_name() {
  run 0 pardev check --case ops/max/int8
  equal "$(cat out)" '1 passed, 0 failed'
  run 0 pardev check --case ops/max
  equal "$(cat out)" '13 passed, 0 failed'
  refused 2 "no case matches 'ops/ma'" pardev check --case ops/ma
}

run_tests
