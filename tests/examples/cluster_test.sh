# train_mlp --cluster, as real processes.
# shellcheck shell=bash
source "${0%/*}/../tools/harness.sh"
source "$root/tests/tools/mpi.sh"
source "${0%/*}/made_up_data.sh"

# An epoch is two batches of 128 and one of 4, in which two of six replicas have no row.
make_data 260
train=(train_mlp --json --data "$data")

# spread RESULT_FILE 'CPUS...' FLAG...: a process for each number.
spread() {
  local cpus programs=()
  for cpus in $2; do programs+=(: -np 1 "${train[@]}" --cluster --cpus "$cpus" "${@:3}"); done
  run 0 launch "${programs[@]:2}"
  mv out "$1"
}

# One line in each file, so only one process has printed.
same_result() {
  holds "length == $# and all(.replicas == 6 and .replicas_identical) and
    (map([.steps, .weights_hash, .loss, .test_accuracy]) | unique | length == 1)" "$@"
}

test_six_replicas_train_to_the_same_weights_on_any_layout() {
  use_mpi openmpi
  run 0 "${train[@]}" --cpus 6 --steps 4
  mv out alone
  spread function '3 3' --steps 4
  spread eager '2 2 2' --steps 4 --mode eager
  equal "$(grep -c epoch err)" 2
  use_mpi mpich
  spread async '1 5' --steps 4 --mode async
  spread run '5 1' --steps 4 --mode run
  same_result alone function eager async run
}

test_a_checkpoint_resumes_on_another_layout_and_one_trace_has_every_process() {
  use_mpi mpich
  run 0 "${train[@]}" --cpus 6 --steps 6
  mv out unbroken
  run 0 "${train[@]}" --cpus 6 --steps 2 --save model
  spread middle '3 3' --steps 4 --resume model --save model --trace trace.json
  equal "$(grep -cE '^ +[0-5]( +[0-9.]+){3}$' err)" 6
  run 0 "${train[@]}" --cpus 6 --steps 6 --resume model
  same_result unbroken out
  holds '.[0].traceEvents | map(select(.name == "thread_name") | [.pid, .args.name[:9]]) -
    [[1, "host"], [2, "host"]] | unique == [range(6) | [1 + (. / 3 | floor), "replica \(.)"]]' trace.json
  # No replica leaves a collective before all have entered it.
  holds '.[0].traceEvents | map(select(.cat == "collective")) | group_by(.tid) | transpose |
    length > 0 and all(length == 6 and (map(.ts) | max) <= (map(.ts + .dur) | min))' trace.json
}

test_a_signal_to_one_process_saves_and_ends_them_all() {
  use_mpi mpich
  local long=("${train[@]}" --cluster --cpus 1 --epochs 100000 --save model) status=0
  mkfifo progress
  launch 1 "${long[@]}" : -np 1 sh -c 'echo $$ >pid && exec "$@"' - "${long[@]}" >out 2>progress &
  { read -r && kill -INT "$(cat pid)" && cat >err; } <progress
  wait $! || status=$?
  ((status != 0 && status != 124)) || fail "exit status $status"
  contains err "step $(pardev inspect --json model | jq -r .metadata.step) is saved in model"
}

test_an_error_in_one_process_ends_them_all() {
  use_mpi mpich
  launch_fails 1 "${train[@]}" --cluster : -np 1 "${train[@]}" --cluster --data missing
  contains err missing/train-images
  launch_fails 1 "${train[@]}" --cluster : -np 1 "${train[@]}" --cluster --seed 1
  contains err 'the processes differ in --seed'
}

run_tests
