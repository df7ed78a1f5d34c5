# For end-to-end tests on simulated GPUs.
# shellcheck shell=bash
source "${BASH_SOURCE[0]%/*}/../tools/harness.sh"

has_simulator() { [[ $(configured cuda_choice) == with_cuda ]]; }

need_simulator() { has_simulator || skip 'this build has no CUDA back end'; }

simulated() { "$root/tools/with-simulated-gpus" --build="$build" "$@"; }

build_for_test() { ! has_simulator || ninja --quiet -C "$build/.." "build/tests/$1"; }

# A test's first `run` is the place to skip it.
if ! has_simulator; then run() { need_simulator; }; fi
