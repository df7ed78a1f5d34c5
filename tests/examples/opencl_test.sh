# The OpenCL plugin, on two devices of PoCL: an asynchronous driver that shares no code with ours.
# PoCL is not instrumented, so the sanitizers check our side of each call, and not the driver's reads
# and writes. Nothing is suppressed: an OpenCL object that the plugin fails to release is a leak.
# shellcheck shell=bash
source "${0%/*}/../tools/harness.sh"

export OCL_ICD_VENDORS=/etc/OpenCL/vendors/pocl.icd POCL_DEVICES='pthread pthread'
# Compiling the kernels takes seconds, so all the builds of a checkout share the results.
export POCL_CACHE_DIR=$root/build/pocl-cache
plugin=$build/lib/pardev-opencl.so

needs_pocl() {
  [[ $(configured opencl_choice) == with_opencl ]] || skip 'configure found no OpenCL'
  [[ -e $OCL_ICD_VENDORS ]] || skip 'PoCL is not installed'
}

test_conformance() {
  needs_pocl
  local check=(pardev check --plugin "$plugin" --devices 'OPENCL:0,OPENCL:1')
  # PoCL leaks when it compiles a kernel, so that is done first, unwatched.
  if [[ $(configured cflags) == *-fsanitize=address* ]]; then
    ASAN_OPTIONS=detect_leaks=0 run 0 "${check[@]}" --case ordering/one-queue
  fi
  run 0 "${check[@]}"
  tail -n 1 out | grep -qE '^[0-9]{3,} passed, 0 failed$'
  contains out 'OPENCL:1 lacks, beyond the core:'
}

test_it_lists_the_driver_s_devices() {
  skip_under_tsan 'it starts no thread of ours'
  needs_pocl
  run 0 pardev devices --plugin "$plugin" --json
  holds '.[0] | map(select(.type == "OPENCL")) | map(.name[-8:]) == ["OPENCL:0", "OPENCL:1"] and
         all(.description | startswith("pthread") or startswith("cpu"))'
}

test_it_is_refused_a_second_time_and_without_a_driver() {
  skip_under_tsan 'it starts no thread of ours'
  needs_pocl
  refused 1 'loaded it already' pardev devices --plugin "$plugin" --plugin "$plugin"
  OCL_ICD_VENDORS=$PWD refused 1 'no OpenCL driver offers a device' pardev devices --plugin "$plugin"
}

# The first list mixes kinds of device, and the second has only siblings.
test_horovod_cases() {
  needs_pocl
  local file=$root/../shared/cases/horovod.jsonl
  [[ -e $file ]] || skip 'no ../shared/cases/horovod.jsonl beside the checkout'
  for devices in OPENCL:0,CPU:0,OPENCL:1 OPENCL:0,OPENCL:1; do
    run 0 pardev check --plugin "$plugin" --devices "$devices" "$file"
    equal "$(cat out)" "$(grep -c . "$file") passed, 0 failed"
  done
}

run_tests
