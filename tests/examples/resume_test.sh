# train_mlp's --save and --resume.
# shellcheck shell=bash
source "${0%/*}/../tools/harness.sh"
source "${0%/*}/made_up_data.sh"

real_data=/usr/share/datasets/fashion-mnist

# An epoch is two batches of 128 and one of 44.
make_data 300

# train RESULT_FILE FLAG...
train() {
  run 0 train_mlp --json --data "$data" --cpus 3 --devices CPU:0-1 "${@:2}"
  mv out "$1"
}

same_result() { holds 'map([.steps, .loss, .weights_hash, .test_accuracy]) | unique | length == 1' "$@"; }

test_a_resumed_run_has_the_bits_of_an_unbroken_one() {
  train unbroken --seed 3 --batch 100 --epochs 4 --steps 7
  train first --seed 3 --batch 100 --epochs 4 --steps 4 --save model --mode async
  train resumed --resume model --steps 7 --save model
  train idle --resume model --steps 0 --devices CPU:0-2
  same_result unbroken resumed idle
}

test_so_it_has_on_fashion_mnist_and_numpy_finds_its_accuracy() {
  [[ -d $real_data ]] || skip 'dataset-fashion-mnist is not installed'
  skip_if_sanitized 'too slow under a sanitizer'
  train unbroken --data "$real_data" --steps 530
  train first --data "$real_data" --steps 500 --save model
  train resumed --data "$real_data" --steps 530 --resume model
  same_result unbroken resumed
  need_python
  run 0 "$python" "$root/tests/examples/accuracy.py" model "$real_data"
  # Another order of sums may tip an image or two of the 10,000.
  holds '.[0].test_accuracy - .[1] | fabs < 0.00025' first out
}

test_ctrl_c_saves_and_the_run_goes_on_from_there() {
  mkfifo progress
  train_mlp --json --data "$data" --cpus 2 --epochs 100000 --save model >stopped 2>progress &
  local status=0 steps
  { read -r && kill -INT $! && cat >err; } <progress
  wait $! || status=$?
  equal "$status" 130
  steps=$(jq .steps stopped)
  contains err "step $steps is saved in model"
  train resumed --resume model --steps $((steps + 1))
  train unbroken --epochs 100000 --steps $((steps + 1))
  same_result unbroken resumed
}

test_what_cannot_be_resumed_or_saved_is_refused_before_training() {
  train first --steps 1 --save model
  local mlp=(train_mlp --data "$data" --steps 2)
  refused 1 'saved with --seed 0, not 1' "${mlp[@]}" --resume model --seed 1
  refused 1 'saved with --batch 128, not 64' "${mlp[@]}" --resume model --batch 64
  head -c 100000 model >short
  refused 1 short "${mlp[@]}" --resume short
  refused 1 'its metadata has no "seed"' "${mlp[@]}" --resume "$root/tests/io/version1.safetensors"
  refused 1 missing/model "${mlp[@]}" --save missing/model
  [[ $(cat err) != *epoch* ]] || fail 'it trained first'
}

# Each system call of a save in turn, until there are no more.
break_each_call() { # VARIABLE STATUS
  local number=0 status=$2 replaced=0
  while ((status == $2)); do
    cp old model
    status=0
    { env "$1=$((++number))" LD_PRELOAD="$PWD/break.so" train_mlp --data "$data" --cpus 1 --devices CPU:0 \
      --steps 1 --save model >out; } 2>err || status=$?
    cmp -s model old || { cmp model new && ((++replaced)); }
    [[ $1 != FULL_AT ]] || ((status == 0)) || contains err 'No space left on device'
    [[ $1 != FULL_AT ]] || equal "$(compgen -G '.pardev*' || true)" ''
  done
  equal "$status" 0
  ((number > 8)) || fail "a save made only $number calls"
  # Only syncing the folder comes after the rename.
  equal "$replaced" 2
}

test_a_full_disk_or_a_kill_at_any_point_of_a_save_leaves_a_whole_checkpoint() {
  skip_if_sanitized 'a sanitizer must be the first library to be loaded'
  run 0 cc -D_GNU_SOURCE -shared -fPIC "$root/tests/examples/break_a_save.c" -o break.so
  train result --devices CPU:0 --steps 0 --save old
  train result --devices CPU:0 --steps 1 --save new
  break_each_call FULL_AT 1
  break_each_call KILL_AT 137
}

run_tests
