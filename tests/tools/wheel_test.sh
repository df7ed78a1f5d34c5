# The Python package as pip installs it: an sdist, a wheel from that, and a new environment.
# shellcheck shell=bash
source "${0%/*}/harness.sh"

version=$(pardev --version | cut -d' ' -f2)
sdist=pardev-$version.tar.gz

# Sets $python, and leaves the sdist in the current folder.
make_sdist() {
  skip_if_sanitized 'it is about building, and the plain build runs it'
  [[ $(configured python_choice) == with_python ]] || skip 'configure found no Python'
  need_python
  run 0 env -C "$root" "$python" -B -m hatchling build --target sdist --directory "$PWD"
}

# Compiling the library again would take half a minute. So this ninja only lists its commands in
# ./commands, for which the sdist must have every source, and takes their results from this build.
make_quick_ninja() {
  mkdir quick
  cat >quick/ninja <<'END_OF_SCRIPT'
#!/bin/sh -e
[ "${1##*.}" = so ] || exec "$REAL_NINJA" "$@"
"$REAL_NINJA" -n -v "$1" >"${0%/*}/../commands"
mkdir -p build/lib "${1%/*}"
strip -o "$1" "$BUILT/${1#build/}"
strip -o build/lib/libpardev.so.0 "$BUILT/lib/libpardev.so.0"
ln -s libpardev.so.0 build/lib/libpardev.so
END_OF_SCRIPT
  chmod +x quick/ninja
}

# pip_wheel HEADER...: builds the sdist on a machine where those headers are broken.
pip_wheel() {
  mkdir broken
  for header; do echo '#error' >"broken/$header"; done
  make_quick_ninja
  env REAL_NINJA="$(type -P ninja)" BUILT="$build" PATH="$PWD/quick:$PATH" \
    CC="$(configured cc)" CFLAGS="-I$PWD/broken" PARDEV_CONFIGURE=--without-cuda \
    "$python" -m pip wheel --no-build-isolation --no-index --no-cache-dir "$sdist"
}

test_a_wheel_from_the_sdist_needs_only_the_librarys_packages_and_runs() {
  make_sdist
  run 0 pip_wheel jansson.h zlib.h cmocka.h
  contains commands ' -g0 '
  ! grep -E -- ' -l(jansson|z|cmocka)\b' commands || fail "it links with more than the library's packages"
  "$python" -m venv --without-pip 'an environment'
  local fresh='an environment/bin/python' package
  run 0 "$python" -m pip --python "$fresh" install --no-index --no-compile \
    "pardev-$version-cp311-abi3-linux_$(uname -m).whl"
  run 0 "$fresh" -I - <<'END_OF_PYTHON'
from importlib import metadata
import pardev
print(pardev.__version__, metadata.version("pardev"))
print(*(plugin.value for plugin in metadata.entry_points(group="pytest11")))
END_OF_PYTHON
  equal "$(cat out)" "$version $version"$'\npardev.testing'
  tar -xzf "$sdist" --strip-components=3 "pardev-$version/python/examples/train.py"
  run 0 "$fresh" -I train.py --devices cpu:0,cpu:0
  contains out 'replicas: 2, accuracy: 0.9'

  package=$(echo "$PWD/an environment"/lib/python3*/site-packages/pardev)
  [[ -e $package/py.typed && -e $package/_native.pyi ]]
  run 0 ldd "$package/_native.abi3.so"
  contains out "=> $package/libpardev.so.0"
  [[ -z $(configured mpicc_mpich) ]] || run 0 env -u PARDEV_CHANNEL UCX_TLS=self,sm "$fresh" -I -c \
    'import pardev; pardev.Cluster(channel="mpich").close()'
}

test_a_missing_package_is_named() {
  make_sdist
  refused 1 'pardev cannot be built: configure: missing libraries' pip_wheel blis.h
  contains err 'packages: libblis-serial-dev;'
}

run_tests
