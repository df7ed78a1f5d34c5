# train_transformer, with a tiny model.
# shellcheck shell=bash
source "${0%/*}/../tools/harness.sh"
source "$root/tests/tools/mpi.sh"

# The byte after a letter is a coin's toss, unless one looks back at the letter before it.
text=$scratch/text
printf 'aabb%.0s' {1..100} >"$text"
# Of five rows, three replicas take two, two and one, so one has a pass with no row.
tiny=(train_transformer --data "$text" --context 6 --width 16 --heads 2 --layers 1 --batch 5)

# train RESULT_FILE FLAG...
train() {
  run 0 "${tiny[@]}" --json --cpus 3 --steps 3 "${@:2}"
  mv out "$1"
}

same_result() {
  holds "length == $# and all(.replicas == 3 and .replicas_identical) and
    (map([.steps, .weights_hash, .loss, .held_out_loss]) | unique | length == 1)" "$@"
}

# near TOLERANCE FILE FILE
near() {
  holds "([.[0].loss - .[1].loss, .[0].held_out_loss - .[1].held_out_loss] | map(fabs) | max) < $1" "$2" "$3"
}

test_it_learns_what_only_attention_can_and_writes_a_sample() {
  run 0 "${tiny[@]}" --devices CPU:0 --accumulate 1 --steps 250 --sample 24
  contains out 'byte entropy   0.6931'
  # A window's first byte has none before it, so any less than ln(2) / 6 has seen the answers.
  awk '/^held-out loss/ { is_low = $3 > 0.08 && $3 < 0.25 } END { exit !is_low }' out || fail "$(cat out)"
  contains out aabbaabbaabb
}

test_every_mode_gives_the_same_bits_and_so_does_resuming() {
  local mode
  for mode in eager async run function; do train "$mode" --mode "$mode"; done
  train first --steps 1 --save model
  run 0 train_transformer --data "$text" --json --cpus 3 --steps 3 --resume model
  same_result eager async run function out
  refused 1 'saved with --width 16, not 8' "${tiny[@]}" --resume model --width 8
}

test_replicas_passes_and_bfloat16_change_only_the_rounding() {
  train whole --devices CPU:0 --accumulate 1 --steps 8
  train split --accumulate 3 --steps 8
  train narrow --accumulate 3 --steps 8 --exchange bfloat16
  near 1e-5 whole split
  near 1e-3 split narrow
  holds '.[0].weights_hash != .[1].weights_hash and all(.replicas_identical)' split narrow
  train first --accumulate 3 --steps 1 --exchange bfloat16 --save model
  train resumed --steps 8 --resume model
  same_result narrow resumed
}

test_processes_give_the_bits_of_one() {
  use_mpi mpich
  train alone --exchange bfloat16
  local program=("${tiny[@]}" --json --steps 3 --exchange bfloat16)
  run 0 launch 1 "${program[@]}" --cluster --cpus 2 : -np 1 "${program[@]}" --cluster --cpus 1
  mv out cluster
  run 0 launch 2 "${program[@]}" --remote --cpus 3
  same_result alone cluster out
}

test_its_own_kernel_runs_on_simulated_gpus() {
  [[ $(configured cuda_choice) == with_cuda ]] || skip 'this build has no CUDA back end'
  train cpus --devices CPU:0-1 --steps 2 --accumulate 1
  run 0 "$root/tools/with-simulated-gpus" --build="$build" 2 "${tiny[@]}" --json --devices GPU:0-1 --steps 2 --accumulate 1
  near 1e-5 cpus out
}

test_a_sample_holds_no_control_codes() {
  run 0 "${tiny[@]}" --devices CPU:0 --steps 0 --sample 60
  contains out '?'
  equal "$(tr -d '\t\n -~\200-\377' <out | wc -c)" 0
  iconv -f UTF-8 -t UTF-8 out >/dev/null
}

test_bad_input_is_refused() {
  refused 2 '--heads 3 does not divide --width 16' "${tiny[@]}" --heads 3
  refused 1 'the text has 400 bytes, and this --context needs 410' "${tiny[@]}" --context 40
  refused 1 'missing: No such file' "${tiny[@]}" --data missing
  gzip <"$text" | head -c -6 >cut.gz
  refused 1 'cut.gz: unexpected end of file' "${tiny[@]}" --data cut.gz
}

run_tests
