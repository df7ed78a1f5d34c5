# The source tarball, and configure's options.
# shellcheck shell=bash
source "${0%/*}/harness.sh"

only_builds() { skip_if_sanitized 'it is about building, and the plain build runs it'; }

# unpack FOLDER: leaves the tarball's path in $tarball.
unpack() {
  tarball=$("$root/tools/dist" .)
  mkdir "$1"
  tar -xzf "$tarball" -C "$1" --strip-components=1
}

test_the_tarball_makes_itself_again_whatever_the_umask() {
  only_builds
  unpack source
  equal "${tarball##*/}" "$(pardev --version | tr ' ' -).tar.gz"
  chmod -R go= source
  touch source/README.md
  mkdir source/build
  touch source/build/left-over
  run 0 source/tools/dist
  cmp "$tarball" "$(cat out)"
  refused 2 --turbo source/tools/dist --turbo
}

test_no_file_is_past_800_lines() {
  only_builds
  unpack source
  find source -type f -exec grep -Ic '' {} + >lengths
  contains lengths source/src/context_create.c:
  equal "$(awk -F: '$NF > 800 && $1 !~ /\.(md|svg|txt|jsonl?)$/' lengths)" ''
}

# Compiling everything again would take minutes, so this links and installs the finished build.
install_borrowed() {
  mkdir -p build/{bin,lib}
  find "$build/lib" -maxdepth 1 ! -type d -exec cp -Pt build/lib {} +
  rm -rf build/obj
  ln -s "$build/obj" build/obj
  eval "$(ninja -t commands -s build/bin/pardev)"
  eval "$(ninja -t commands -s install)"
}

test_the_tarball_has_every_source_and_its_installation_outlives_it() {
  only_builds
  local prefix="$PWD/a #1 & prefix" libdir=lib/x86_64-linux-gnu flags
  unpack 'a checkout'
  mkdir 'a build'
  cd 'a build' || exit
  run 0 '../a checkout/configure' --without-cuda CC="$(configured cc)" --prefix="$prefix/" \
    --libdir="$prefix/$libdir"
  run 0 ninja -n install
  run 0 ninja build/obj/src/context_create.o build/obj/tools/pardev/main.o
  run 0 ninja build/obj/src/context_create.o build/obj/tools/pardev/main.o
  contains out 'no work to do'
  install_borrowed
  cd .. && rm -r 'a checkout' 'a build'

  run 0 ldd "$prefix/bin/pardev"
  contains out "=> $prefix/bin/../$libdir/libpardev.so.0"
  printf '#include <pardev/pardev.h>\nint main(void) { return !pdv_version(); }\n' >program.c
  flags=$(PKG_CONFIG_PATH=$prefix/$libdir/pkgconfig pkg-config --cflags --libs pardev)
  eval "run 0 $(configured cc) program.c $flags"
  run 0 ./a.out
}

test_the_systems_own_prefix_needs_no_run_path_and_the_library_can_go_alone() {
  only_builds
  run 0 "$root/configure" --without-cuda CC="$(configured cc)" --prefix=/usr --libdir=lib64 \
    --library-only
  DESTDIR="$PWD/a stage" install_borrowed
  # shellcheck disable=SC2016
  equal "$(grep '^Libs:' 'a stage/usr/lib64/pkgconfig/pardev.pc')" 'Libs: -L${libdir} -lpardev'
  equal "$(echo 'a stage'/usr/*/ | xargs)" 'a stage/usr/include/ a stage/usr/lib64/ a stage/usr/share/'
}

test_configure_names_what_is_wrong() {
  only_builds
  refused 1 --turbo "$root/configure" --turbo
  refused 1 --sanitize=everything "$root/configure" --sanitize=everything
  refused 1 no-such-compiler "$root/configure" CC=no-such-compiler
  refused 1 'within the prefix' "$root/configure" --prefix=/opt/a --libdir=/opt/b
  refused 1 'within the prefix' "$root/configure" --libdir=../lib
  refused 1 'would misread' "$root/configure" --prefix=/opt/a,b
  mkdir broken
  echo '#error' >broken/hwloc.h
  CPPFLAGS=-Ibroken refused 1 libhwloc-dev "$root/configure"
  [[ ! -e build/config.ninja ]] || fail 'a failed configure left a configuration'
}

run_tests
