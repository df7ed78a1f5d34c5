# configure, and what a user gets from `ninja install`: headers, libraries and the docs' programs.
# shellcheck shell=bash
source "${0%/*}/harness.sh"

DESTDIR=$scratch/stage ninja install >"$scratch/install.log" || fail "$(cat "$scratch/install.log")"
prefix=$scratch/stage$(configured prefix)
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
strict=(-Wall -Wextra -Wpedantic -Werror)

only_builds() { skip_if_sanitized 'it is about building, and the plain build runs it'; }

pardev_flags() { pkg-config --define-variable=prefix="$prefix" "$@" pardev; }

# With the build's own compiler and flags, since a sanitized library needs a sanitized program.
compile() {
  eval "run 0 $(configured cc) -std=c11 $(configured cflags) $(configured ldflags)" '"$@"'
}

compile_with_pardev() {
  local flags
  read -ra flags < <(pardev_flags --cflags --libs)
  compile "${strict[@]}" "$@" "${flags[@]}" -Wl,-rpath,"$prefix/lib" -lm
}

test_the_installed_command_runs() {
  run 0 "$prefix/bin/pardev" --version
  equal "$(cat out)" "pardev $(pardev_flags --modversion)"
}

test_each_header_stands_alone_in_c_and_cpp() {
  only_builds
  for header in "$root"/include/pardev/*.h; do
    echo "#include <pardev/${header##*/}>" >alone.c
    compile "${strict[@]}" -I"$prefix/include" -fsyntax-only alone.c -Wno-unused-command-line-argument
    run 0 g++ -std=c++17 "${strict[@]}" -I"$prefix/include" -fsyntax-only -x c++ alone.c
  done
}

test_the_library_exports_exactly_what_the_headers_declare() {
  cat "$prefix"/include/pardev/*.h | tr '\n' ' ' | grep -oP '(?<!define )PDV_API [^(;]*?\K\w+(?=\()' | sort >declared
  nm -D --defined-only "$prefix/lib/libpardev.so" | awk '{ print $3 }' | sort >exported
  contains declared pdv_context_create
  diff declared exported
  equal "$(sed '/^pdv_/d' exported)" ''
}

test_the_static_library_links() {
  only_builds
  local flags
  read -ra flags < <(pardev_flags --cflags --libs --static)
  [[ $(readelf -SW "$prefix/lib/libpardev.a") != *.gnu.lto_* ]] || fail 'it holds bytecode'
  compile "$root"/examples/{train_mlp.c,support/*.c} "${flags[@]/#-lpardev/-l:libpardev.a}" -lz -o static
  run 0 ./static --help
  [[ $(readelf -d static) != *libpardev* ]] || fail 'it needs the shared library'
}

test_the_example_builds_on_its_own() {
  only_builds
  cp -r "$root"/examples/{train_mlp.c,support} .
  compile_with_pardev train_mlp.c support/*.c -lz -o train
  run 0 ./train --help
}

# Each ```c block that has a main() becomes NAME.LINE.c.
extract_programs() {
  awk -v name="${1##*/}" '
    /^```/ && start { if (text ~ /int main/) printf "%s", text > (name "." start ".c"); start = 0 }
    start { text = text $0 "\n" }
    /^```c$/ { start = NR; text = "" }' "$1"
}

test_the_programs_in_the_docs_run() {
  for page in "$root"/README.md "$root"/docs/*.md; do extract_programs "$page"; done
  compgen -G 'README.md.*.c' >/dev/null || fail 'the README has no program'
  for program in *.c; do
    compile_with_pardev "$program" -o "${program%.c}"
    run 0 "./${program%.c}"
  done
}

# guide_code TEXT: the C block of "Writing a device" that has TEXT.
guide_code() {
  awk -v wanted="$1" '/^```/ { if (index(text, wanted)) printf "%s", text; text = ""; is_c = /c$/; next }
                      is_c { text = text $0 "\n" }' "$root/docs/devices.md"
}

test_the_plugin_in_the_guide_works() {
  guide_code pdv_plugin_entry >toy.c
  compile_with_pardev -shared -fPIC toy.c -o toy.so
  jq -nc '{name: "fill", op: "full", attrs: {value: 7, shape: [2]}, inputs: [],
           outputs: [{dtype: "float32", shape: [2], data: [7, 7]}]}' >fill.jsonl
  run 0 "$prefix/bin/pardev" check --plugin toy.so --devices TOY:0 fill.jsonl
  run 1 "$prefix/bin/pardev" check --plugin toy.so --devices TOY:0
  contains out 'FAIL core/matmul/float32'
}

test_a_static_program_takes_only_plugins_that_link_no_pardev() {
  only_builds
  local flags whole=(-rdynamic '-Wl,--whole-archive' -l:libpardev.a '-Wl,--no-whole-archive')
  contains "$root/docs/devices.md" "${whole[*]}"
  guide_code pdv_plugin_entry >toy.c
  guide_code pdv_plugin_load >load.c
  read -ra flags < <(pardev_flags --cflags --libs --static | sed "s/-lpardev/${whole[*]}/")
  compile load.c "${flags[@]}" -o load
  compile -shared -fPIC -I"$prefix/include" toy.c -o bare.so
  compile_with_pardev -shared -fPIC toy.c -o linked.so
  run 0 ./load bare.so
  contains out TOY:0
  refused 1 'plugin "linked.so": it brings a second copy' ./load linked.so
}

test_the_opencl_plugin_builds_on_its_own() {
  only_builds
  [[ $(configured opencl_choice) == with_opencl ]] || skip 'configure found no OpenCL'
  cp "$root"/examples/opencl/*.[ch] .
  compile_with_pardev -D_GNU_SOURCE -shared -fPIC ./*.c -lOpenCL -Wl,--no-undefined -o opencl.so
}

test_configure_names_what_is_wrong() {
  only_builds
  refused 1 --turbo "$root/configure" --turbo
  refused 1 --sanitize=everything "$root/configure" --sanitize=everything
  refused 1 no-such-compiler "$root/configure" CC=no-such-compiler
  mkdir broken
  echo '#error' >broken/hwloc.h
  refused 1 libhwloc-dev "$root/configure" CFLAGS=-Ibroken
  [[ ! -e build/config.ninja ]] || fail 'a failed configure left a configuration'
}

test_paths_may_have_spaces() {
  only_builds
  mkdir 'a checkout' 'a build'
  cp -r "$root"/{configure,build.ninja,include,src,tools,examples,tests} 'a checkout'
  cd 'a build' || exit
  run 0 '../a checkout/configure' --prefix='/opt/a prefix'
  run 0 ninja build/obj/src/base.list build/obj/tools/pardev/main.o
  run 0 ninja build/obj/src/base.list build/obj/tools/pardev/main.o
  contains out 'no work to do'
}

run_tests
