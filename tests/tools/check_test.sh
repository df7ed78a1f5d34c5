# pardev check: it must pass what is right, and above all fail what is wrong.
# shellcheck shell=bash
source "${0%/*}/harness.sh"

cases=$root/tests/tools/cases.jsonl
case_count=$(wc -l <"$cases")

tensor() { echo "{\"dtype\": \"$1\", \"shape\": [${3:-1}], \"data\": [$2]}"; }

# identity DTYPE INPUT EXPECTED [MEMBERS]
identity() {
  echo "{\"name\": \"a case\", \"op\": \"identity\", \"inputs\": [$(tensor "$1" "$2")]," \
    "\"outputs\": [$(tensor "$1" "$3")]${4:+, $4}}"
}

# edited NAME SED_SCRIPT: that case of cases.jsonl, changed.
edited() { grep -F "\"$1\"," "$cases" | sed "$2"; }

passes() {
  run 0 pardev check - <<<"$1"
}

# fails CASE TEXT
fails() {
  run 1 pardev check - <<<"$1"
  contains out "$2"
  equal "$(tail -n 1 out)" '0 passed, 1 failed'
}

# malformed CASE TEXT
malformed() {
  refused 1 "$2" pardev check - <<<"$1"
  contains err '-:1: '
}

test_cases_pass_on_any_devices() {
  for devices in CPU:0 CPU:0,CPU:1,CPU:2 'cpu:1,cpu:1'; do
    run 0 pardev check --cpus 3 --devices "$devices" "$cases"
    equal "$(cat out)" "$case_count passed, 0 failed"
  done
}

outside_cases_pass() {
  local file=$root/../shared/cases/$1
  [[ -e $file ]] || skip "no ../shared/cases/$1 beside the checkout"
  for devices in CPU:0 CPU:0,CPU:1,CPU:2; do
    run 0 pardev check --cpus 3 --devices "$devices" "$file"
    equal "$(cat out)" "$(grep -c . "$file") passed, 0 failed"
  done
}

test_onnx_cases() { outside_cases_pass onnx.jsonl; }

test_horovod_cases() { outside_cases_pass horovod.jsonl; }

test_inputs_that_cannot_be_packed_are_judged_too() {
  fails "$(edited 'odd dtype' 's/FAILED_PRECONDITION/ABORTED/')" 'replica 2 has dtype int32'
  fails "$(edited 'weights of two dtypes' 's/\[2\]/[3]/')" 'replica 0, index [0]: got 2, expected 3'
  fails "$(edited 'weights of two dtypes' 's/"outputs".*/"outputs": []}/')" 'got 1 outputs, expected 0'
}

test_a_second_output_is_compared() {
  fails "$(edited splits 's/\[2, 1\]/[2, 7]/')" 'output 1, replica 1, index [1]: got 1, expected 7'
}

test_replicas_default_to_the_listed_devices() {
  local case='{"name": "n", "op": "replica_count", "outputs": [{"dtype": "int64", "shape": [], "data": [3]}]}'
  run 0 pardev check --devices CPU:0,CPU:0,CPU:0 - <<<"$case"
  fails "$case" 'got 1, expected 3'
}

test_a_wrong_value_is_located() {
  fails "$(edited matmul 's/43, 50/44, 50/')" 'FAIL matmul (-:1): output 0, replica 0, index [1, 0]: got 43, expected 44'
  fails "$(edited ragged 's/-3/3/')" 'replica 2, index [1]: got -3, expected 3'
  fails "$(edited variable 's/11, 22/11, 23/')" 'got 22, expected 23'
}

test_a_wrong_type_or_count_fails() {
  fails "$(edited matmul 's/\(.*\)\[2, 2\]/\1[4]/')" 'got float32[2, 2], expected float32[4]'
  fails "$(edited matmul 's/\(.*\)float32/\1float64/')" 'got float32[2, 2], expected float64[2, 2]'
  fails "$(edited matmul 's/"outputs".*/"outputs": []}/')" 'got 1 outputs, expected 0'
}

test_errors_must_be_the_expected_ones() {
  fails "$(edited 'division by zero' 's/INVALID_ARGUMENT/ABORTED/')" 'expected ABORTED'
  fails "$(edited 'division by zero' 's/\[0\]/[1]/')" 'got no error, expected INVALID_ARGUMENT'
  fails "$(edited matmul 's/"op": "matmul"/"op": "matmull"/')" 'got NOT_FOUND'
}

test_integers_are_exact() {
  fails "$(identity uint64 18446744073709551615 18446744073709551614)" 'got 18446744073709551615,'
  fails "$(identity int64 -9223372036854775808 -9223372036854775807)" 'got -9223372036854775808,'
  fails "$(identity int8 -1 1)" 'got -1, expected 1'
  fails "$(identity bool true false '"atol": 1')" 'got true, expected false'
  passes "$(identity int32 3.0 3)"
}

test_floats_are_rounded_to_their_dtype() {
  passes "$(identity float32 0.1 0.10000000149011612)"
  passes "$(identity float32 100000000000000000000 1e20)"
  passes "$(identity float16 2049 2048)"
  passes "$(identity float16 65520 '"inf"')"
  passes "$(identity float16 2.9e-8 0)"
  passes "$(identity bfloat16 259 260)"
  fails "$(identity float16 65519 '"inf"')" 'got 65504, expected inf'
  fails "$(identity float16 -3e-8 0)" 'got -5.96046448e-08, expected 0'
  fails "$(identity bfloat16 258 256)" 'got 258, expected 256'
}

test_tolerances() {
  passes "$(identity float64 101 100 '"rtol": 0.005, "atol": 0.5')"
  fails "$(identity float64 101.1 100 '"rtol": 0.005, "atol": 0.5')" 'expected 100'
  fails "$(identity float32 1 '"inf"' '"rtol": 1')" 'got 1, expected inf'
  fails "$(identity float32 '"nan"' 1 '"atol": 1e30')" 'got nan, expected 1'
  fails "$(identity float32 '"-inf"' '"inf"')" 'got -inf, expected inf'
}

test_names_stay_as_they_are() {
  local name='%s 18446744073709551616 \" 18446744073709551616 é'
  fails "$(identity int8 1 2 | jq -c ".name = \"$name\"")" "FAIL ${name/\\/} "
}

test_windows_files_are_read() {
  { printf '\xEF\xBB\xBF' && sed 's/$/\r\n  \r/' "$cases" && identity int8 1 1 | tr -d '\n'; } >saved.jsonl
  run 0 pardev check saved.jsonl
  equal "$(cat out)" "$((case_count + 1)) passed, 0 failed"
}

test_malformed_cases_are_named() {
  malformed '[]' '"name" and "op"'
  malformed '{"name": "n", "op": "identity"}' 'either "outputs" or "error"'
  malformed '{"name": "n", "op": "identity", "error": "OK"}' 'name of a code'
  malformed "$(identity int8 1 1 '"op": "neg"')" 'duplicate'
  malformed "$(identity float31 1 1)" 'unknown dtype "float31"'
  malformed "$(identity int8 '1, 2' 1)" 'inputs[0]: "data" must be a flat array of 1 values'
  malformed "$(identity int8 1 1 '"replicas": 0')" '"replicas" must be'
  malformed "$(identity int8 1 1 '"rtol": -1')" '"rtol" must be'
  malformed "$(identity int8 1 1 '"attrs": {"axis": null}')" 'attribute "axis"'
  malformed "$(edited ragged 's/"replicas": 3/"replicas": 2/')" 'has 3 tensors'
  malformed "$(edited matmul 's/\[2, 2\]/[-2, -2]/')" 'shape[0] is not a length'
  malformed "$(edited matmul 's/\[2, 2\]/[4294967296, 4294967296]/')" 'too large'
  malformed "$(identity float32 NaN 1)" 'write the strings "nan"'
  malformed "$(identity float32 1 -Infinity)" 'write the strings "nan"'
  for value in int8:128 int8:-129 uint8:-1 int32:1.5 int32:true bool:2 int64:9223372036854775808 \
    uint64:18446744073709551616 float32:null 'float32:"one"'; do
    malformed "$(identity "${value%:*}" 0 "${value#*:}")" "outputs[0]: data[0] is not a value of ${value%:*}"
  done
}

test_bad_files_are_named() {
  head -c -20 "$cases" >cut.jsonl
  refused 1 "cut.jsonl:$case_count: not JSON" pardev check cut.jsonl
  equal "$(cat out)" "$((case_count - 1)) passed, 1 failed"
  : >empty.jsonl
  refused 1 'empty.jsonl:1: the file has no cases' pardev check "$cases" empty.jsonl
  iconv -t UTF-16 "$cases" >wide.jsonl
  refused 1 'wide.jsonl:1: a NUL byte' pardev check wide.jsonl
  refused 1 absent.jsonl pardev check absent.jsonl
  refused 1 'Is a directory' pardev check .
  refused 1 TPU:3 pardev check --devices CPU:0,TPU:3 "$cases"
  refused 2 'takes no file' pardev check --case memory "$cases"
}

run_tests
