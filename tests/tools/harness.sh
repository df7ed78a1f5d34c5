# For end-to-end tests, which start in the folder where configure was run. A test is a function
# named test_*; it runs in an empty folder of its own, and fails with its first failing command.
# shellcheck shell=bash disable=SC2034

root=$(realpath -- "${BASH_SOURCE[0]%/*}/../..")
build=$PWD/build
PATH=$build/bin:$PATH
export LC_ALL=C
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

skip_status=77

fail() {
  echo "$*" >&2
  exit 1
}

skip() {
  echo "$*" >"$scratch/skip_reason"
  exit "$skip_status"
}

# Test files run side by side, and two Ninjas in one folder would spoil its records.
ninja() { flock "$build/ninja.lock" ninja "$@"; }

# A variable of the build's configuration.
configured() { sed -n "s/^$1 = *//p" "$build/config.ninja"; }

skip_if_sanitized() { [[ $(configured cflags) != *-fsanitize* ]] || skip "$1"; }

skip_under_tsan() { [[ $(configured cflags) != *-fsanitize=thread* ]] || skip "$1"; }

# Sets $python to an interpreter with NumPy, safetensors and pytest, or skips the test.
need_python() {
  python=$(source "$root/tools/common.sh" && python_for_tests) ||
    skip 'the Python packages cannot be installed'
}

# run STATUS COMMAND...: it must exit with STATUS. Its output is left in ./out and ./err.
run() {
  local expected=$1 status=0
  shift
  "$@" >out 2>err || status=$?
  # A sanitizer's exit status may be the very one that a test expects.
  if ((status != expected)) || grep -qE 'Sanitizer|runtime error:' err; then
    cat out err >&2
    fail "exit status $status, expected $expected: $*"
  fi
}

contains() { grep -qF -- "$2" "$1" || fail "no '$2' in: $(head -c 2000 "$1")"; }

equal() { [[ $1 == "$2" ]] || fail "got '$1', expected '$2'"; }

# refused STATUS TEXT COMMAND...: it must exit with STATUS and say TEXT on standard error.
refused() {
  run "$1" "${@:3}"
  contains err "$2"
}

# holds FILTER [FILE...]: jq's FILTER must be true of the array of the files' values.
holds() {
  local filter=$1
  shift
  jq -es "$filter" "${@:-out}" >/dev/null || fail "'$filter' is not true of: $(head -c 2000 "${@:-out}")"
}

# Prints what cmocka would, so that tools/test reads both alike.
run_tests() {
  local name failures=0
  for name in $(compgen -A function test_); do
    echo "[ RUN      ] $name"
    mkdir "$scratch/$name"
    (
      set -eEuo pipefail
      trap 'echo "${BASH_SOURCE[0]}:$LINENO: failed: $BASH_COMMAND" >&2' ERR
      cd "$scratch/$name"
      "$name"
    )
    case $? in
      0) echo "[       OK ] $name" ;;
      "$skip_status") echo "[  SKIPPED ] $name: $(cat "$scratch/skip_reason")" ;;
      *) echo "[  FAILED  ] $name" && ((++failures)) ;;
    esac
  done
  ((failures == 0))
}
