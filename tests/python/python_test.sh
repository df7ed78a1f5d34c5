# The Python package's tests, in python/tests. Arguments go to pytest.
# shellcheck shell=bash
source "${BASH_SOURCE[0]%/*}/../tools/harness.sh"
source "$root/tools/common.sh"

skip_all() {
  printf '[ RUN      ] python\n[  SKIPPED ] python: %s\n' "$1"
  exit 0
}

[[ $(configured python_choice) == with_python ]] || skip_all 'configure found no Python'
[[ $(configured cflags) != *-fsanitize* ]] || skip_all 'the interpreter has no sanitizer'
python=$(python_for_tests) || skip_all 'the Python packages cannot be installed'

# The debugging allocator stops at a second free, and at any use without the interpreter lock.
PYTHONMALLOC=debug PYTHONPATH=$build/python PARDEV_BUILD=$build OPENBLAS_NUM_THREADS=1 \
  "$python" -m pytest "$root/python/tests" --basetemp="$scratch/pytest" --like-cmocka "$@"
