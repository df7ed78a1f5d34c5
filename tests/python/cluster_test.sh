# The Python package on a cluster of real processes.
# shellcheck shell=bash
source "${0%/*}/../tools/harness.sh"
source "$root/tests/tools/mpi.sh"

use_job() {
  use_mpi "$1"
  [[ $(configured python_choice) == with_python ]] || skip 'configure found no Python'
  need_python
  export PYTHONMALLOC=debug PYTHONPATH=$build/python
  job=("$python" -B "$root/tests/python/cluster_job.py")
}

test_two_processes_share_a_device() {
  use_job openmpi
  run 0 launch 2 "${job[@]}"
  equal "$(sort out err)" '0 of 2, 0 of 3: 10.0 [(0, [1.0, 2.0])]
1 of 2, 1 of 3: 10.0 [(1, [3.0]), (2, [4.0])]'
  holds '[.[0].traceEvents[] | select(.name == "allreduce").pid] | sort == [1, 2, 2]' trace.json
  run 0 pardev inspect model
  contains out total
}

test_the_docs_example_prints_its_sum_once() {
  use_job mpich
  sed -n '/^## Several processes/,/^```$/p' "$root/docs/python.md" | sed '1,/^```python/d; $d' >example.py
  run 0 launch 2 "$python" example.py
  equal "$(cat out err)" 6.0
}

test_an_exception_in_one_ends_both() {
  use_job mpich
  launch_fails 2 "${job[@]}" 'it broke'
  contains err 'RuntimeError: it broke'
}

run_tests
