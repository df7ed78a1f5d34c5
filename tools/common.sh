# What the scripts here and .ci/run share. They set $root to the checkout before reading it.
# All output goes to standard error, which leaves standard output to what they run.
# shellcheck shell=bash disable=SC2034,SC2154

build_packages=(gcc libc6-dev ninja-build libhwloc-dev libblis-serial-dev libsleef-dev
  libjansson-dev zlib1g-dev)
data_packages=(dataset-fashion-mnist)
test_packages=(jargon-text libcmocka-dev g++ pkg-config cmake git groff-base jq spin graphviz
  ocl-icd-opencl-dev pocl-opencl-icd openmpi-bin libopenmpi-dev mpich libmpich-dev
  python3-dev python3-venv)
python_packages=(hatchling==1.33.0 numpy==2.4.6 pytest==9.2.0 safetensors==0.8.0)

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

pardev_version() { sed -n 's/^#define PDV_VERSION "\(.*\)"$/\1/p' "$root/include/pardev/types.h"; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif [[ -t 0 ]]; then
    sudo "$@"
  else
    sudo --non-interactive "$@"
  fi
}

# Where it cannot, it lists them and goes on: they may be there by other means, and configure and
# the programs name whatever they really lack. With PARDEV_OFFLINE set it does not try.
install_packages() {
  [[ -z ${PARDEV_OFFLINE:-} ]] || return 0
  if ! command -v dpkg-query >/dev/null; then
    say "cannot install packages on this system; it needs what Debian calls: $*"
    return
  fi
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  say "installing Debian packages: ${missing[*]}"
  # One broken source fails the update, though the others may well have what is needed.
  as_root apt-get update -qq >&2 || true
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >&2 ||
    say "could not install them; as root, run: apt-get install ${missing[*]}"
}

# configure_in FOLDER: keeps the folder's options, and probes again if configure or the
# installed packages have changed since.
configure_in() (
  mkdir -p "$1"
  cd "$1" || exit
  local options=()
  [[ ! -e build/config.args ]] || mapfile -t options <build/config.args
  [[ build/config.ninja -nt $root/configure && build/config.ninja -nt /var/lib/dpkg/status ]] ||
    "$root/configure" "${options[@]}"
) >&2

# build_in FOLDER TARGET...
build_in() { configure_in "$1" && ninja -C "$1" "${@:2}" >&2; }

# Prints the path of a Python that has $python_packages. All of the checkout's builds share it, and
# test files that run side by side may all call this. It fails if the packages cannot be had.
python_for_tests() (
  local folder=$root/build/test-python
  mkdir -p "$root/build"
  exec 9>"$folder.lock"
  flock 9
  if [[ $(cat "$folder/packages" 2>/dev/null) != "${python_packages[*]}" ]]; then
    [[ -z ${PARDEV_OFFLINE:-} ]] || { say "offline, and without: ${python_packages[*]}" && exit 1; }
    say "installing into $folder: ${python_packages[*]}"
    python3 -m venv --clear "$folder" >&2 || exit
    "$folder/bin/pip" install --quiet --disable-pip-version-check --no-compile \
      "${python_packages[@]}" >&2 || exit
    echo "${python_packages[*]}" >"$folder/packages"
  fi
  echo "$folder/bin/python"
)
