# The MPI channel, with real processes: finding it, talking through it, and what ends a job.
# shellcheck shell=bash
source "${0%/*}/../tools/harness.sh"
source "$root/tests/tools/mpi.sh"

# use_job FAMILY: ./job is linked statically, so it looks for channels beside itself.
use_job() {
  use_mpi "$1"
  run 0 ninja -C "$build/.." build/tests/cluster/job
  cp "$build/tests/cluster/job" "$build"/lib/pardev-*mpi*.so .
}

talks() {
  use_job "$1"
  run 0 launch 3 ./job talk
  equal "$(sort out)" "$(for rank in 0 1 2; do echo "process $rank of 3, and $rank of 3 on its host"; done)"
  equal "$(cat err)" ''
}
test_processes_talk_under_open_mpi() { talks openmpi; }
test_processes_talk_under_mpich() { talks mpich; }

test_processes_talk_over_tcp() {
  use_job openmpi
  OMPI_MCA_btl=self,tcp run 0 launch 2 ./job talk
}

ends_the_job() {
  use_job "$1"
  launch_fails 2 ./job kill
  launch_fails 2 ./job exit
  contains err 'ABORTED: a call: process 1 gave up: it exited without closing the cluster'
  launch_fails 2 ./job stall
  contains err 'DEADLINE_EXCEEDED: a call: process 1 did not arrive within 0.1 s'
  launch_fails 2 ./job cut
  contains err 'data from process 1 to process 0 was cut: 4 bytes of 8 came'
  launch_fails 2 ./job overflow
  contains err 'failed in process 0: MPI_Test: '
  contains err 'essage truncated'
}
test_a_process_that_fails_ends_the_job_under_open_mpi() { ends_the_job openmpi; }
test_a_process_that_fails_ends_the_job_under_mpich() { ends_the_job mpich; }

test_a_launcher_of_another_mpi_is_named() {
  use_mpi mpich
  use_job openmpi
  PARDEV_CHANNEL=mpich launch_fails 2 ./job talk
  contains err "the launcher does not match the MPI library: Open MPI's mpirun started 2 processes"
  contains err 'MPICH sees this one alone'
  use_mpi mpich
  rm pardev-mpich.so
  launch_fails 2 ./job talk
  contains err 'a launcher for MPICH started 2 processes (PMI_SIZE), but Open MPI sees this one alone'
}

test_a_process_without_a_launcher_is_alone_and_opens_one_cluster() {
  use_job mpich
  PARDEV_CHANNEL=$channel refused 1 'an earlier cluster has initialised MPI' ./job reopen
  PARDEV_CHANNEL=$channel SLURM_STEP_NUM_TASKS=4 refused 1 'srun started 4 processes' ./job talk
}

test_a_channel_that_cannot_be_used_is_named() {
  use_job openmpi
  rm pardev-*.so
  refused 1 "UNAVAILABLE: pdv_cluster_open: there is no channel for MPI: pardev-openmpi.so is not in \"$PWD\"" ./job talk
  PARDEV_CHANNEL=mpich refused 1 'there is no channel for MPICH' ./job talk
  PARDEV_CHANNEL=libm.so.6 refused 1 'cannot be loaded: ./libm.so.6' ./job talk
  PARDEV_CHANNEL=$(printf %05000d 0) refused 1 'too long' ./job talk
  PARDEV_CHANNEL=$build/lib/libpardev.so refused 1 'is not a channel' ./job talk

  sed 's/= PDV_CHANNEL_VERSION/= 0/' "$root/mpi/channel.c" >old.c
  run 0 "$mpicc" -shared -fPIC -I"$root/include" old.c -o old.so
  PARDEV_CHANNEL=old.so refused 1 '"./old.so" was built for another version of pardev' ./job talk

  # As on a machine that has the channel, and no MPI.
  sed 's/libmpi\.so/libnpi.so/' "$channel" >pardev-openmpi.so
  refused 1 'the MPI channel cannot be loaded: libnpi.so' ./job talk
}

build_own_mpi() { # FAMILY LIBDIR
  use_mpi "$1"
  run 0 "$mpicc" -I"$root/include" "$root/tests/cluster/own_mpi.c" -L"$2" -Wl,-rpath,"$2" -lpardev -o own
}

shares_mpi() {
  build_own_mpi "$1" "$build/lib"
  run 0 launch 3 ./own
  equal "$(sort out | xargs)" 'rank 0 is process 1 of 2 rank 1 is process 0 of 1 rank 2 is process 0 of 2'
  launch_fails 1 ./own finalise
  contains err 'the program finalised MPI before it closed the cluster'
}
test_a_program_lends_its_communicator_under_open_mpi() { shares_mpi openmpi; }
test_a_program_lends_its_communicator_under_mpich() { shares_mpi mpich; }

test_what_a_program_cannot_lend_is_refused() {
  use_mpi openmpi
  build_own_mpi mpich "$build/lib"
  refused 1 'without MPI_THREAD_MULTIPLE' ./own single
  refused 1 'the communicator is MPI_COMM_NULL' ./own null
  PARDEV_CHANNEL=openmpi refused 1 'is for Open MPI, but the program has MPICH' ./own
}

test_without_mpi_the_rest_is_built_and_the_channel_can_follow() {
  use_mpi mpich
  run 0 readelf -d "$build/lib/libpardev.so"
  [[ $(cat out) != *libmpi* ]] || fail 'the library links MPI'

  mkdir hidden
  for name in mpicc{,.openmpi,.mpich}; do ln -s /bin/false "hidden/$name"; done
  PATH=$PWD/hidden:$PATH run 0 "$root/configure" CC="$(configured cc)" --without-cuda \
    --library-only --prefix="$PWD/prefix"
  contains out 'Left out the MPI channels: there is no working mpicc.'
  run 0 ninja -n install
  [[ $(cat out) != *MPICC* ]] || fail 'it would build a channel'
  mkdir -p build/lib
  cp "$build"/lib/libpardev.{a,so.0} build/lib
  eval "$(ninja -t commands -s install)"

  build_own_mpi mpich "$PWD/prefix/lib"
  refused 1 'there is no channel for MPICH: pardev-mpich.so is not in' ./own
  mkdir prefix/lib/pardev
  run 0 "$mpicc" -O2 -shared -fPIC -Iprefix/include prefix/share/pardev/mpi/channel.c \
    -o prefix/lib/pardev/pardev-mpich.so
  run 0 launch 2 ./own
}

run_tests
