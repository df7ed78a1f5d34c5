# The training example, mostly on a small made-up set that it can learn in a few steps.
# shellcheck shell=bash
source "${0%/*}/../tools/harness.sh"
source "${0%/*}/made_up_data.sh"

real_data=/usr/share/datasets/fashion-mnist
images=train-images-idx3-ubyte
labels=train-labels-idx1-ubyte

# An epoch is two batches of 128 and one of 44.
make_data 300

# train RESULT_FILE FLAG...
train() {
  run 0 train_mlp --json --data "$data" --cpus 16 "${@:2}"
  holds 'length == 1 and .[0].replicas_identical'
  mv out "$1"
}

test_it_learns() {
  train result --devices CPU:0-1 --epochs 5
  holds '.[0] | .replicas == 2 and .steps == 15 and .loss < 1 and .test_accuracy == 1 and .step_us > 0' result
  contains err 'epoch 5/5  step 15'
  train result --devices CPU:0-1 --steps 0
  holds '.[0] | .loss == null and .test_accuracy < 0.5' result
}

test_it_learns_fashion_mnist() {
  [[ -d $real_data ]] || skip 'dataset-fashion-mnist is not installed'
  skip_if_sanitized 'too slow under a sanitizer'
  run 0 train_mlp --json --epochs 1
  holds '.[0] | .replicas >= 2 and .steps == 469 and .test_accuracy > 0.84 and .replicas_identical'
}

test_modes_and_layouts_give_the_same_bits() {
  for mode in eager async run function; do train "$mode.json" --devices CPU:0-2 --steps 5 --mode "$mode"; done
  local core
  core=$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)
  run 0 taskset -c "$core" train_mlp --json --data "$data" --devices CPU:0,CPU:0,CPU:0 --steps 5
  holds 'length == 5 and (map([.weights_hash, .loss]) | unique | length == 1)' ./*.json out
  train other_seed --devices CPU:0-2 --steps 5 --seed 1
  holds '.[0].weights_hash != .[1].weights_hash' run.json other_seed
}

test_replica_count_does_not_change_the_loss() {
  skip_under_tsan 'it is about arithmetic, and the tests of modes run the same threads'
  for batch in 128 3; do
    for last in 0 1 4 15; do train "$batch.$last" --devices "CPU:0-$last" --batch "$batch" --steps 3; done
    holds 'map(.replicas) == [1, 2, 5, 16] and (map(.loss) | min > 0 and max - min < 1e-4)' "$batch".{0,1,4,15}
  done
}

test_initial_weights_depend_on_the_seed_alone() {
  train one --devices CPU:0 --steps 0
  train three --devices CPU:0-2 --steps 0
  holds '.[0].weights_hash == .[1].weights_hash' one three
}

test_one_core_still_gets_two_replicas() {
  run 0 train_mlp --data "$data" --cpus 1 --steps 1
  contains out '2, with identical weights'
}

test_steps_leave_the_schedule_alone() {
  skip_under_tsan 'it has one replica'
  train by_default --devices CPU:0 --steps 3
  train twelve --devices CPU:0 --steps 3 --epochs 12
  train one --devices CPU:0 --steps 100 --epochs 1
  holds 'all(.steps == 3) and .[0].weights_hash == .[1].weights_hash and .[1].weights_hash != .[2].weights_hash' \
    by_default twelve one
  train beyond --devices CPU:0 --batch 300 --steps 13
  holds '.[0].steps == 13' beyond
}

test_gzipped_data_is_the_same_data() {
  cp -r "$data" zipped
  gzip zipped/*
  train plain --devices CPU:0 --steps 1
  train unzipped --devices CPU:0 --steps 1 --data zipped
  holds '.[0].weights_hash == .[1].weights_hash' plain unzipped
}

test_a_terminal_gets_a_bar() {
  run 0 script -qec "train_mlp --data '$data' --devices CPU:0 --steps 2" /dev/null
  contains out $'\r[========================] epoch 1/1  step 2'
  train result --devices CPU:0 --steps 2
  [[ $(<err) != *$'\r'* ]] || fail 'a bar was drawn in a file'
}

test_warm_steps_do_not_allocate() {
  skip_if_sanitized 'the sanitizer has replaced malloc'
  run 0 gcc -shared -fPIC -O2 "$root/tests/examples/count_allocations.c" -o counter.so
  for mode in eager run function; do
    for steps in 30 300; do
      LD_PRELOAD=./counter.so train_mlp --data "$data" --cpus 2 --mode "$mode" --steps "$steps" \
        2>&1 >/dev/null | tail -n 1 >"after.$steps"
    done
    holds '.[0].allocations > 0 and .[0].allocations == .[1].allocations' after.{30,300}
    holds '.[1].peak_kib - .[0].peak_kib < 2048' after.{30,300}
  done
}

test_a_trace_has_allreduces_on_a_track_for_each_replica() {
  train untraced --devices CPU:0-2 --steps 4
  for mode in eager async run function; do
    train result --devices CPU:0-2 --steps 4 --mode "$mode" --trace trace.json
    contains err 'The others wait most for replica'
    holds '.[0].weights_hash == .[1].weights_hash' untraced result
    holds '.[0].traceEvents | map(select(.name == "allreduce")) | group_by(.tid) | map(length) |
      length == 3 and min == max and min % 4 == 0' trace.json
  done
  holds '.[0].otherData.programs | any(.name == "train_step" and (.buffers | length) > 0)' trace.json
}

test_a_trace_that_cannot_be_written_is_refused_before_training() {
  for path in missing/trace.json /dev/full; do
    refused 1 "\"$path\": cannot write" train_mlp --data "$data" --trace "$path"
    equal "$(cat out err | wc -l)" 1
  done
  echo precious >old
  refused 1 nowhere/ train_mlp --data nowhere --trace old
  equal "$(<old)" precious
}

test_bad_flags_are_named() {
  refused 2 "--batch takes a whole number from 1 to 2147483647, not '0'" train_mlp --batch 0
  refused 2 "not 'many'" train_mlp --steps many
  refused 2 "not '1.5'" train_mlp --epochs 1.5
  refused 2 "not '-1'" train_mlp --seed -1
  refused 2 "--mode takes eager|async|run|function, not 'lazy'" train_mlp --mode lazy
  refused 2 --turbo train_mlp --turbo
  refused 1 TPU:3 train_mlp --data "$data" --devices CPU:0,TPU:3
  refused 1 nowhere/ train_mlp --data nowhere
}

# damaged FILE TEXT: with standard input in place of FILE, the data is refused with TEXT.
damaged() {
  rm -rf copy
  cp -r "$data" copy
  rm "copy/${1%.gz}"
  cat >"copy/$1"
  refused 1 "copy/$1: $2" train_mlp --data copy --devices CPU:0
}

test_damaged_data_is_named() {
  gzip <"$data/$images" >zipped
  damaged "$images" 'the file is cut short' </dev/null
  head -c 10 "$data/$images" | damaged "$images" 'the file is cut short'
  head -c -1 "$data/$images" | damaged "$images" 'the file is cut short'
  head -c 5000 zipped | damaged "$images.gz" 'the file is cut short'
  head -c -4 zipped | damaged "$images.gz" 'the file is cut short'
  { head -c -8 zipped && printf 12345678; } | damaged "$images.gz" 'incorrect data check'
  { cat "$data/$labels" && echo; } | damaged "$labels" 'longer than its header says'
  damaged "$images" 'not an IDX file' <"$data/$labels"
  idx_header 0 28 28 | damaged "$images" 'its header promises no data'
  idx_header 4294967295 28 28 | damaged "$images" 'its header promises more than 2 GiB'
  { idx_header 1 2 2 && printf abcd; } | damaged "$images" 'the images are 2x2'
  damaged "$labels" '50 labels for 300 images' <"$data/t10k-labels-idx1-ubyte"
  { head -c -1 "$data/$labels" && printf '\12'; } | damaged "$labels" 'label 299 is 10'
}

run_tests
