# pardev inspect, files of a hostile size, the formats' own packages, and a short run of the fuzzer.
# shellcheck shell=bash
source "${0%/*}/../tools/harness.sh"

# length NUMBER: as a safetensors file starts.
length() {
  local byte
  for byte in {0..7}; do printf '%b' "\\x$(printf %02x $(($1 >> 8 * byte & 255)))"; done
}

# safetensors FILE DATA_BYTES <JSON
safetensors() {
  cat >header
  { length "$(wc -c <header)" && cat header; } >"$1"
  truncate -s "+$2" "$1"
}

entry() { printf '"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%s]}' "$@"; }

# capped MEGABYTES COMMAND...: an algorithm that is quadratic would also run out of CPU time.
capped() (ulimit -v $(($1 * 1024)) -t 60 && "${@:2}")

test_tensors_and_metadata_are_listed() {
  safetensors model 27 <<<"{$(entry w F32 2,3 0,24),$(entry scale F8_E4M3 3 24,27),
    \"__metadata__\":{\"step\":\"500\"}}"
  run 0 pardev inspect model
  diff - out <<'END'
safetensors: 2 tensors, 27 bytes of data
  F8_E4M3   [3]                   scale  (not supported)
  float32   [2, 3]                w
metadata:
  step: 500
END
  run 0 pardev inspect --json model
  holds '. == [{format: "safetensors", metadata: {step: "500"}, tensors: [
    {name: "scale", dtype: null, stored_type: "F8_E4M3", shape: [3], bytes: 3},
    {name: "w", dtype: "float32", stored_type: "F32", shape: [2, 3], bytes: 24}]}]'

  printf '\x93NUMPY\1\0\x30\0%s1234' "{'descr':'>f4','fortran_order':False,'shape':()}" >array
  run 0 pardev inspect array
  equal "$(cat out)" $'npy: 1 tensor, 4 bytes of data\n  float32   []'
}

test_text_stays_text() {
  local text='%s\"\\\n\u001b[2J\u007f\u009b\u202e\u2066 é€'
  safetensors model 0 <<<"{$(entry "$text" "$text" 0 0,0),\"__metadata__\":{\"$text\":\"$text\"}}"
  run 0 pardev inspect model
  equal "$(grep -oF -- "${text/\\\"/\"}" out | wc -l)" 4
  run 0 pardev inspect model --json
  holds ".[0] | [.tensors[0] | .name, .stored_type] + (.metadata | keys + [.[]]) |
    length == 4 and all(. == \"$text\")"
  equal "$(grep -oF -- "$text" out | wc -l)" 4
  refused 1 '"no\u001bsuch\xff": cannot open' pardev inspect $'no\esuch\xff'
}

test_it_takes_one_file() {
  refused 2 'one file' pardev inspect
  refused 2 'one file' pardev inspect a b
}

test_hostile_files_are_refused_under_a_cap_on_memory() {
  skip_if_sanitized 'a sanitizer needs more address space than the cap'
  safetensors cut 10 <<<"{$(entry a U8 1000000000000 0,1000000000000)}"
  safetensors overlapping 3 <<<"{$(entry a U8 2 0,2),$(entry b U8 2 1,3)}"
  { printf '{"a":{"x":' && head -c 10000000 /dev/zero | tr '\0' '['; } | safetensors deep 0
  { length 99999999 && echo '{"a'; } >lying
  { length 1000000000 && echo '{"a'; } >oversized
  { length 99999999 && echo '{"a'; } >large
  printf '\x93NUMPY\2\0\xff\xff\xff\x3f{' >array
  truncate -s 1100M oversized large array
  local name cause
  while read -r name cause; do
    refused 1 "\"$name\": " capped 80 pardev inspect "$name"
    contains err "$cause"
    equal "$(cat out)" ''
  done <<'END'
cut cut short
overlapping overlap
deep nested more than
lying claims 99999999
oversized over the limit
large out of memory
array over the limit
END
}

test_the_most_entries_take_linear_time_and_memory() {
  skip_if_sanitized 'a sanitizer needs more address space than the cap'
  awk 'BEGIN {
    for (i = 262143; i >= 0; i--)
      printf "\"%d\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[%d,%d]},", i, i, i + 1
    print "\"__metadata__\":null}"
  }' | cat <(echo '{') - | safetensors many 262144
  run 0 capped 130 pardev inspect many
  equal "$(wc -l <out)" 262145
}

# crowded START MEMBER CAUSE: a header of 100 MB, all of one member.
crowded() {
  { length 100000000 && echo "$1" && { yes "$2," || true; } | head -c 100000000; } >crowded
  refused 1 "more than the limit of $3" capped 220 pardev inspect crowded
}

test_a_header_with_too_many_of_anything_is_refused_when_it_gets_there() {
  skip_if_sanitized 'a sanitizer needs more address space than the cap'
  crowded '{' "$(entry a U8 0 0,0)" '262144 tensors'
  crowded '{' "$(entry a U8 "0$(printf ',%d' {1..63})" 0,0)" '2097152 axes'
  crowded '{"__metadata__":{' '"":""' '65536 keys'
}

interchange() {
  skip_if_sanitized 'Python cannot load a sanitized library'
  need_python
  "$python" "$root/tests/io/interchange.py" "$build/lib/libpardev.so" "$1"
}

test_numpy_and_pardev_read_each_other() { interchange npy; }

test_safetensors_and_pardev_read_each_other() { interchange safetensors; }

test_a_seeded_run_of_the_fuzzer_finds_nothing() {
  skip_if_sanitized 'the fuzzer has sanitizers of its own'
  clang -fsanitize=fuzzer -x c - -o probe <<<'int LLVMFuzzerTestOneInput(void) { return 0; }' ||
    skip 'it needs Clang and libFuzzer'
  local reader
  for reader in tensors cases idx; do
    run 0 "$root/tools/fuzz" --in="$build/.." --corpus="$reader" "$reader" -seed=1 -runs=10000
    contains err 'Done 10000 runs'
  done
}

run_tests
