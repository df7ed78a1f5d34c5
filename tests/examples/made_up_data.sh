# A small data set that train_mlp loads at once and learns in a few steps. Read it after the harness.
# shellcheck shell=bash disable=SC2154

data=$scratch/data

# The header of an IDX file of bytes with these lengths.
idx_header() {
  local word
  for word in $((0x800 + $#)) "$@"; do
    printf '%b' "$(printf '%08x' "$word" | sed 's/../\\x&/g')"
  done
}

# make_part NAME ROWS: noise, in which every tenth pixel from the label's is brighter.
make_part() {
  {
    idx_header "$2" 28 28
    awk -v rows="$2" 'BEGIN {
      srand(rows)
      for (row = 0; row < rows; row++)
        for (pixel = 0; pixel < 784; pixel++)
          printf "%c", 1 + int(rand() * 100) + 150 * (pixel % 10 == row % 10) }'
  } >"$data/$1-images-idx3-ubyte"
  {
    idx_header "$2"
    seq 0 $(($2 - 1)) | awk '{ printf "%d", $1 % 10 }' | tr 0-9 '\0-\11'
  } >"$data/$1-labels-idx1-ubyte"
}

# make_data ROWS: fills $data, with that many rows to train on.
make_data() {
  mkdir "$data"
  make_part train "$1"
  make_part t10k 50
}
