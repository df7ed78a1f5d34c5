# A short run of the fuzzer on the readers of messages.
# shellcheck shell=bash
source "${0%/*}/../tools/harness.sh"

test_a_seeded_run_of_the_fuzzer_finds_nothing() {
  skip_if_sanitized 'the fuzzer has sanitizers of its own'
  clang -fsanitize=fuzzer -x c - -o probe <<<'int LLVMFuzzerTestOneInput(void) { return 0; }' ||
    skip 'it needs Clang and libFuzzer'
  run 0 "$root/tools/fuzz" --in="$build/.." --corpus=messages messages -seed=1 -runs=3000
  contains err 'Done 3000 runs'
}

run_tests
