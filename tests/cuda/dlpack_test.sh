# DLPack with CUDA's legacy default stream, which most other libraries use.
# shellcheck shell=bash
source "${0%/*}/simulated.sh"

build_for_test cuda/dlpack_test

# The simulator reports every use of that stream, so this looks for any other finding. It prints
# only a program's first few, hence one test a run.
test_the_default_stream_is_ordered_like_any_other() {
  local pattern
  for pattern in '*_readers' '*_any_reuse' '*_still_queued'; do
    DEFAULT_STREAM=1 run 86 simulated 2 "$build/tests/cuda/dlpack_test" "$pattern"
    contains err 'PASSED  ] 1 test'
    equal "$(grep '^simulator: ' err | grep -v 'the default stream is used' || true)" ''
  done
}

run_tests
