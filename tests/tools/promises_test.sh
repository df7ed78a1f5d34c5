# What releases have promised, and the pages that are made from other files.
# shellcheck shell=bash
source "${0%/*}/harness.sh"

# check_abi STATUS [FILE]
check_abi() {
  skip_if_sanitized 'it reads the headers, and runs nothing that the other tests do not'
  command -v clang >/dev/null || skip 'it needs Clang'
  [[ -e $build/python/pardev ]] || skip 'configure found no Python'
  run "$1" env -C "$build/.." "$root/.ci/check-abi.py" "${@:2}"
}

test_every_promise_is_kept() {
  check_abi 0
  contains out 'promises kept'
}

test_a_break_is_found_and_an_addition_is_not() {
  sed -e 's/^constant PDV_MEAN 1$/constant PDV_MEAN 2/' -e '/ pdv_barrier\b/d' \
    -e '/^field pdv_collective.any_order /d' -e '$a flag pardev check --gone' \
    "$root/tools/package/abi.txt" >earlier
  check_abi 1 "$PWD/earlier"
  contains out 'changed or gone: constant PDV_MEAN 2'
  contains out 'changed or gone: flag pardev check --gone'
  contains out "within the struct's released size: field pdv_collective.any_order"
  equal "$(wc -l <out)" 3
}

test_the_reference_is_that_of_the_headers() {
  skip_if_sanitized 'it only reads files'
  run 0 "$root/tools/write-reference.py"
  cmp -s out "$root/docs/api.md" || fail 'run: tools/write-reference.py >docs/api.md'
}

test_the_plot_is_that_of_the_figures() {
  skip_if_sanitized 'it only reads files'
  run 0 "$root/tools/draw-speed.py"
  cmp -s out "$root/docs/speed.svg" || fail 'run: tools/draw-speed.py >docs/speed.svg'
}

run_tests
