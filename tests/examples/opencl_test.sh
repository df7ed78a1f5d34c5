# The OpenCL plugin, on two devices of PoCL: an asynchronous driver that shares no code with ours.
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

test_it_lists_the_driver_s_devices() {
  needs_pocl
  run 0 pardev devices --plugin "$plugin" --json
  holds '.[0] | map(select(.type == "OPENCL")) | map(.name[-8:]) == ["OPENCL:0", "OPENCL:1"] and
         all(.description | startswith("pthread") or startswith("cpu"))'
}

test_it_is_refused_a_second_time_and_without_a_driver() {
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
