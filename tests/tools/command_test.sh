# The pardev command, but for `check`.
# shellcheck shell=bash
source "${0%/*}/harness.sh"

test_version_is_the_header_s() {
  run 0 pardev --version
  contains "$root/include/pardev/types.h" "PDV_VERSION \"$(sed 's/^pardev //' out)\""
}

test_every_command_has_help() {
  for command in devices ops check bench; do
    run 0 pardev --help
    contains out "  $command "
    run 0 pardev "$command" --help
    contains out "Usage: pardev $command"
  done
}

test_bad_usage_is_named() {
  refused 2 Usage pardev
  refused 2 frobnicate pardev frobnicate
  refused 2 --yaml pardev devices --yaml
  refused 2 extra pardev ops extra
  refused 2 'takes no value' pardev ops --json=yes
  refused 2 '--cpus needs a value' pardev devices --cpus
  refused 2 "'1025'" pardev devices --cpus 1025
}

test_every_command_names_a_file_that_is_no_plugin() {
  echo text >notes.txt
  for command in 'pardev '{devices,ops,'check -','bench op-single'} train_mlp; do
    # shellcheck disable=SC2086
    refused 1 'plugin "notes.txt": it is not a shared library' $command --plugin notes.txt
  done
  refused 2 'at most 16 times' pardev devices --plugin={1..17}
}

test_lost_output_is_a_failure() {
  refused 1 'standard output' bash -c 'exec pardev devices >/dev/full'
}

test_devices() {
  run 0 pardev devices --cpus=5 --json
  holds '.[0] | map(select(.type == "CPU").name) | length == 5 and (.[4] | endswith("CPU:4"))'
  run 0 pardev devices
  contains out /device:CPU:0
}

test_ops() {
  run 0 pardev ops --json
  holds '.[0][] | select(.name == "full").attrs[0] == {name: "value", type: "float", required: true}'
  holds '.[0][] | select(.name == "exp") | .dtypes == ["float16", "bfloat16", "float32", "float64"]'
  holds '.[0] | map(select(.name | IN("alltoall", "grouped")).outputs) | sort == [null, 2]'
  run 0 pardev ops
  grep -q '^grouped(x\.\.\.; .*) -> any number of outputs$' out
  contains out 'full(like?; value: float, dtype?: dtype, shape?: ints)'
  contains out 'concat(part...; axis?: int)'
}

test_bench_prints_a_row_for_each_workload() {
  local names=(op-single op-fanout-sync op-fanout-async run-empty allreduce-1000 train-step)
  run 0 pardev bench --json --quick "${names[@]}"
  equal "$(jq -r .workload out | xargs)" "${names[*]}"
  holds 'all(.peer == "pardev" and .us > 0) and (last.data | IN("real", "synthetic"))'
}

test_bench_says_when_it_traces() {
  run 0 pardev bench --json --traced op-fanout-sync
  holds '.[0] | .traced and .us > 0'
}

# Seven elements make uneven shares on three replicas. A wrong result in a buffer is a failure.
test_bench_runs_each_collective_on_any_devices() {
  local names=({reducescatter,allgather,broadcast,alltoall,send-recv}-28 barrier
    {named,separate,grouped}-allreduce-28)
  run 0 pardev bench --json --quick --devices CPU:0,CPU:0,CPU:0 "${names[@]}"
  equal "$(jq -r .workload out | xargs)" "${names[*]}"
}

test_bench_refuses_bad_input_before_it_measures() {
  refused 2 op-double pardev bench op-single op-double
  equal "$(cat out)" ''
  for size in '' 0 6 -4 4k 99999999999999999999; do
    refused 2 "'allreduce-$size'" pardev bench "allreduce-$size"
  done
  refused 1 TPU:3 pardev bench --devices CPU:0,TPU:3
  refused 1 nowhere pardev bench --data nowhere train-step
}

run_tests
