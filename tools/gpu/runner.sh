# Runs stages under time limits, and writes their report.
#
# A stage is a function. It passes, fails, or calls `skip`, and its last line of output sums it up.
# A line that starts with "skip" names a part that it left out, and is repeated in the summary.
# shellcheck shell=bash

skip_status=77
log_lines_kept=1500

skip() {
  echo "$*"
  exit "$skip_status"
}

fail() {
  echo "$*"
  exit 1
}

# start_run LOG_FOLDER SECONDS
start_run() {
  logs=$1
  deadline=$((SECONDS + $2))
  failures=0
  summary=()
  logged=()
  session=
  mkdir -p "$logs"
  trap end_session EXIT
}

# A test that hangs would otherwise hold the GPU through the later stages. A process group is not
# enough, because each `timeout` within a stage starts one of its own.
end_session() {
  local stat text owner
  [[ -n $session ]] || return 0
  for stat in /proc/[0-9]*/stat; do
    read -r text 2>/dev/null <"$stat" || continue
    read -r _ _ _ owner _ <<<"${text##*) }"
    [[ $owner != "$session" ]] || kill -KILL "${text%% *}" 2>/dev/null || true
  done
  session=
}

# record NAME VERDICT SECONDS TEXT
record() {
  [[ $2 != FAILED ]] || ((++failures))
  summary+=("$(printf '%-11s %-8s %4d s  %s' "$@")")
  echo "${summary[-1]}"
}

# run_stage NAME SECONDS FUNCTION: the function sees the other functions and exported variables.
run_stage() {
  local name=$1 limit=$2 log=$logs/$1.log start=$SECONDS status=0 verdict=FAILED text
  ((limit <= deadline - start)) || limit=$((deadline - start))
  if ((limit <= 0)); then
    record "$name" FAILED 0 'not run: no time was left'
    return
  fi
  setsid timeout --kill-after=3 "$limit" bash -euo pipefail -O nullglob \
    -c "$(declare -p skip_status && declare -f); $3" "$name" </dev/null >"$log" 2>&1 &
  session=$!
  wait "$session" 2>/dev/null || status=$?
  end_session

  text=$(tail -n 1 "$log")
  case $status in
    0) verdict=passed ;;
    "$skip_status") verdict=skipped ;;
    *) ((SECONDS - start < limit)) || text="stopped at its limit of $limit s" ;;
  esac
  logged+=("$name")
  record "$name" "$verdict" $((SECONDS - start)) "${text:-exit status $status}"
}

print_log() {
  local lines
  lines=$(wc -l <"$1")
  ((lines <= log_lines_kept)) || echo "[the last $log_lines_kept of $lines lines of $1]"
  tail -n "$log_lines_kept" "$1" | cut -c 1-1000
}

# write_report FILE HEADING STAGE_COUNT
write_report() {
  local name result='no stage failed'
  ((failures == 0)) || result="$failures stage(s) FAILED"
  ((${#summary[@]} == $3)) || result="UNFINISHED; so far $result"
  {
    printf '%s\nResult:  %s, in %d s\n\n' "$2" "$result" "$SECONDS"
    printf '%s\n' "${summary[@]}" ''
    for name in "${logged[@]}"; do
      sed -En "s/^ *skip(ped)?:? +/Skipped in $name: /p" "$logs/$name.log"
    done
    for name in "${logged[@]}"; do
      printf '\n==== %s\n' "$name"
      print_log "$logs/$name.log"
    done
  } >"$1"
}
