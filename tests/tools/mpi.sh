# For tests that start real processes, on this machine only. Read it after harness.sh.
#
#   test_it_runs() { use_mpi openmpi && run 0 launch 2 pardev check --cluster; }
# shellcheck shell=bash disable=SC2154

# use_mpi openmpi|mpich: skips the test without it. Sets $mpicc, $mpirun and $channel.
use_mpi() {
  skip_if_sanitized 'MPI is not built for sanitizers; the loopback channel stands in for it'
  mpicc=$(configured "mpicc_$1")
  [[ -n $mpicc ]] || skip "configure found no $1"
  local launcher=${mpicc/%mpicc/mpirun}
  launcher=${launcher/%mpicc.$1/mpirun.$1}
  command -v "$launcher" >/dev/null || skip "there is no $launcher"
  # shellcheck disable=SC2034
  channel=$build/lib/pardev-$1.so
  unset PARDEV_CHANNEL

  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm OMPI_MCA_oob_tcp_if_include=lo \
    OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_plm=isolated OMPI_MCA_odls_base_sigkill_timeout=0
  export UCX_TLS=self,sm UCX_LOG_LEVEL=error
  export HWLOC_COMPONENTS=-gl,-opencl # which would open displays and start compilers
  case $1 in
    openmpi) mpirun=("$launcher" --oversubscribe --bind-to none) ;;
    mpich) mpirun=("$launcher" -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1) ;;
  esac
}

# launch N COMMAND... [: -np N COMMAND...]: the status is 124 if it takes $launch_seconds.
launch() { timeout --kill-after=5 "${launch_seconds:-60}" "${mpirun[@]}" -np "$@" </dev/null; }

# launch_fails N COMMAND...: as `run`, for a job that must end by itself with any status but 0.
launch_fails() {
  local status=0 mark=PARDEV_TEST_JOB=$PWD
  (export "${mark?}" && launch "$@") >out 2>err || status=$?
  ((status != 0 && status != 124)) || fail "exit status $status: $*: $(cat out err)"
  for _ in {1..50}; do
    grep -qszxF "$mark" /proc/[0-9]*/environ || return 0
    sleep 0.1
  done
  fail "processes were left running: $(grep -lszxF "$mark" /proc/[0-9]*/environ)"
}
