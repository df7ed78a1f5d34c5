# The examples that take no input, by what they print.
# shellcheck shell=bash
source "${0%/*}/../tools/harness.sh"

test_own_threads_all_get_the_totals() {
  run 0 own_threads
  equal "$(cat out)" "$(printf 'thread %d: 9 of a, 9 of e\n' 0 1 2 3)"
}

test_logging_sees_each_op_above_and_beneath_the_parallel_device() {
  run 0 logging
  local op
  for op in mul sum allreduce; do
    equal "$(grep -cx "whole: $op on LOG:2" out)" 1
    equal "$(grep -x "  replica: $op on .*" out | sed 's/.* //' | sort | xargs)" 'LOG:0 LOG:1'
  done
  equal "$(tail -n 1 out | grep -ow 55 | xargs)" '55 55'
}

test_mirrored_test_finds_each_planted_bug() {
  run 0 mirrored_test
  contains err '[  PASSED  ] 8 test(s).'
}

run_tests
