# The stages of tools/gpu-check; runner.sh has their rules. They run in the folder of the build, and
# leave in build/results what later ones read.
# shellcheck shell=bash disable=SC2154

# Exports what the stages need to know. Without a pack they use what the machine has.
use_pack() {
  export root simulate pack='' system='' data=/usr/share/datasets/fashion-mnist
  export cases=$root/../shared/cases
  [[ -f $1/system.tar.gz ]] || return 0
  pack=$1 system=$PWD/build/packed data=$1/data cases=$1/cases
  rm -rf "$system"
  mkdir -p "$system"
  tar --no-same-owner -xzf "$pack/system.tar.gz" -C "$system" ||
    { say 'the pack is damaged; run tools/gpu-pack again' && exit 1; }
  PATH=$system/bin:$PATH
}

forget_results() { rm -rf build/results && mkdir -p build/results; }

gpus_are_simulated() { [[ -n $simulate ]] || grep -qs simulated build/results/gpus; }

describe_run() {
  local kind='none was seen'
  [[ ! -s build/results/gpus ]] || kind=real
  ! gpus_are_simulated || kind='SIMULATED, so nothing here is a result on hardware'
  echo "pardev gpu-check, $(date -u '+%F %R') UTC, on $(uname -srm) with $(nproc) cores"
  echo "GPUs:    $kind"
  [[ ! -f build/results/gpus ]] || sed 's/^/         /' build/results/gpus
  echo "Pack:    ${pack:-none, so the libraries and data are those of this machine}"
}

# Often the only NCCL on a machine is the one that came with PyTorch.
nccl_of_python() {
  python3 -c 'import nvidia.nccl as nccl; print(*nccl.__path__)' 2>/dev/null || true
}

on_gpu() {
  if [[ -n $simulate ]]; then
    "$root/tools/with-simulated-gpus" 1 "$@"
  else
    local nccl toolkit
    nccl=$(nccl_of_python)
    toolkit=$(sed -n 's/^cuda = //p' build/config.ninja)
    LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$toolkit/lib64${nccl:+:$nccl/lib} "$@"
  fi
}

find_gpus() {
  [[ -x build/bin/pardev ]] || return 1
  [[ -s build/results/gpus ]] || on_gpu build/bin/pardev devices --json |
    jq -r '.[] | select(.type == "GPU").description' >build/results/gpus
  [[ -s build/results/gpus ]]
}

need_gpu() { find_gpus || fail 'not run: there is no build, or no GPU'; }

gpu_archs() {
  [[ -z $simulate ]] || return 0
  nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
    grep -xE '[0-9]+\.[0-9]' | tr -d . | sort -u | paste -sd, || true
}

stage_build() {
  local archs nccl cflags=${CFLAGS:-} ldflags=${LDFLAGS:-} from='this machine'
  archs=$(gpu_archs)
  nccl=$(nccl_of_python)
  [[ -z $nccl ]] || cflags+=" -idirafter '$nccl/include'"
  if [[ -n $pack ]]; then
    cflags+=" -isystem '$system/include'"
    # The older kind of path also serves the libraries' own needs.
    ldflags+=" -L'$system/lib' -Wl,--disable-new-dtags,-rpath,'$system/lib'"
    from='the pack'
  fi
  "$root/configure" --cuda-arch="${archs:-none}" CFLAGS="$cflags" LDFLAGS="$ldflags" |
    sed 's/^Left out/skipped/'
  grep -qx 'cuda_choice = with_cuda' build/config.ninja || fail 'there is no CUDA toolkit'
  ninja -k 0 all | sed '/^\[[0-9]*\/[0-9]*\] /d'

  ldd build/bin/pardev | tee build/results/libraries
  if [[ -n $pack ]] && grep -E 'lib(hwloc|blis|sleef|jansson|z)\.so' build/results/libraries |
    grep -vF "=> $system/"; then
    fail 'a library came from outside the pack'
  fi
  echo "for ${archs:+sm_}${archs:-any GPU, as PTX}, with libraries from $from"
}

stage_devices() {
  [[ -n $simulate ]] || nvidia-smi || true
  on_gpu build/bin/pardev devices
  find_gpus || exit 1
  local count
  count=$(wc -l <build/results/gpus)
  ((count > 1)) || echo 'skipped: whatever needs two physical GPUs, such as peer copies'
  echo "$count GPU(s)"
}

stage_cases() {
  need_gpu
  local outside=("$cases"/*.jsonl) devices status=0 lists=('GPU:*' 'GPU:0,CPU:0')
  ((${#outside[@]} > 0)) || echo "skipped: outside case files, as $cases has none"
  for devices in "${lists[@]}"; do
    echo "on $devices"
    on_gpu build/bin/pardev check --devices "$devices" "$root/tests/tools/cases.jsonl" \
      "${outside[@]}" | tee -a build/results/cases || status=1
  done
  echo 'the conformance suite'
  on_gpu build/bin/pardev check --devices 'GPU:*' | tee -a build/results/cases || status=1
  grep -E '^[0-9]+ passed' build/results/cases | paste -sd'|' |
    sed 's/|/; with a CPU, /; s/|/; the suite, /'
  return "$status"
}

# train NAME DEVICES MODE STEPS
train() {
  echo "$4 steps on $2 in $3 mode"
  on_gpu build/bin/train_mlp --json --data "$data" --devices "$2" --mode "$3" --steps "$4" |
    jq -c --arg name "$1" '{($name): .}' | tee -a build/results/training || echo 'which failed'
}

stage_training() {
  need_gpu
  [[ -d $data ]] || skip "there is no data set in $data"
  # Short of an epoch, whose smaller last batch would need buffers of new sizes.
  local steps=400 accuracy=0.8 four=GPU:0,GPU:0,GPU:0,GPU:0
  if gpus_are_simulated; then steps=8 accuracy=0.4; fi
  train cpus_briefly CPU:0,CPU:0,CPU:0,CPU:0 run 2
  train four_briefly "$four" run 2
  train once GPU:0 async "$steps"
  train four "$four" run "$steps"
  train four_async "$four" async "$steps"
  jq -rs --argjson accuracy "$accuracy" -f "$root/tools/gpu/training.jq" build/results/training
}

# Far larger than any GPU's cache, so that memory is what is timed.
stream_bytes() { if gpus_are_simulated; then echo 65536; else echo $((1 << 30)); fi; }

workloads_on_one() { printf '%s\n' tensor-{copy,add,sum}-"$(stream_bytes)" op-single train-step; }

workloads_on_four() { printf '%s\n' tensor-allreduce-{4096,$(($(stream_bytes) / 8))}; }

keep_rows() { tee -a build/results/rows; }

stage_benchmarks() {
  need_gpu
  local name failed=() bench=(on_gpu build/bin/pardev bench --json)
  [[ ! -d $data ]] || bench+=(--data "$data")
  for name in $(workloads_on_one); do
    "${bench[@]}" --devices GPU:0 "$name" | keep_rows || failed+=("$name")
  done
  for name in $(workloads_on_four); do
    "${bench[@]}" --devices GPU:0,GPU:0,GPU:0,GPU:0 "$name" | keep_rows || failed+=("$name")
  done
  ((${#failed[@]} == 0)) || fail "these failed: ${failed[*]}"
  echo 'every workload was timed'
}

stage_pytorch() {
  command -v python3 >/dev/null || skip 'Python is not installed'
  local names
  mapfile -t names < <(workloads_on_one && workloads_on_four)
  python3 "$root/tools/gpu/torch_bench.py" "${names[@]}" | keep_rows
  echo 'every workload was timed'
}

stage_targets() {
  grep -qs '"pardev"' build/results/rows || skip 'nothing was timed'
  jq -rs -f "$root/tools/gpu/targets.jq" build/results/rows
}

# The test programs, by their paths under tests/, that grep chooses with these arguments.
run_test_programs() {
  local names
  mapfile -t names < <(cd "$root/tests" && printf '%s\n' ./*/*_test.c | cut -c 3- | grep "$@")
  on_gpu "$root/tools/test" --in=. --real-gpus "${names[@]}" 2>&1 |
    sed -u '/^\[[0-9]*\/[0-9]*\] /d'
}

stage_gpu_tests() {
  need_gpu
  run_test_programs '^cuda/'
}

stage_host_tests() {
  echo "skipped: the shell tests and the simulator's own, which never use a real GPU"
  run_test_programs -vE '^(cuda|simulator)/'
}

# sanitize PROGRAM FLAG...: a training run, and then the cases, which reach the other kernels.
sanitize() {
  # The back end tries calls that may fail, and checks every result itself.
  local under=(on_gpu "$@" --error-exitcode 99 --report-api-errors no --print-limit 20) status=0
  if [[ -d $data ]]; then
    "${under[@]}" build/bin/train_mlp --json --data "$data" --devices GPU:0,GPU:0 --steps 2 ||
      status=1
  fi
  "${under[@]}" build/bin/pardev check --devices GPU:0 "$root/tests/tools/cases.jsonl" \
    "$cases"/*.jsonl || status=1
  return "$status"
}

stage_sanitizer() {
  need_gpu
  ! gpus_are_simulated || skip 'compute-sanitizer needs a real GPU'
  local program tool only_ours failed=()
  program=$(PATH=$PATH:$(sed -n 's/^cuda = //p' build/config.ninja)/bin &&
    command -v compute-sanitizer) || skip 'compute-sanitizer is not installed'
  [[ -d $data ]] || echo 'skipped: training, as there is no data set'

  for tool in memcheck synccheck racecheck; do
    # Only memcheck can find a fault of ours inside cuBLAS, where the others are very slow.
    only_ours=(--kernel-name kns=pdvi_)
    [[ $tool != memcheck ]] || only_ours=()
    echo "under $tool"
    sanitize "$program" --tool "$tool" "${only_ours[@]}" 2>&1 | tee build/results/sanitizer ||
      failed+=("$tool")
    ! grep -q 'Device not supported' build/results/sanitizer ||
      skip 'compute-sanitizer does not support this device'
  done
  ((${#failed[@]} == 0)) || fail "errors under: ${failed[*]}"
  echo 'clean under memcheck, synccheck and racecheck'
}
