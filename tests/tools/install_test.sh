# What a user gets from `ninja install`, and programs built against it. The files are
# staged away from their prefix, so whatever works here does not depend on where they lie.
# shellcheck shell=bash
source "${0%/*}/harness.sh"
source "$root/tests/examples/made_up_data.sh"

DESTDIR=$scratch/stage ninja install >"$scratch/install.log" || fail "$(cat "$scratch/install.log")"
prefix=$scratch/stage$(configured prefix)
libdir=$prefix/$(configured libdir)
examples=$prefix/share/pardev/examples
export PKG_CONFIG_PATH=$libdir/pkgconfig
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
  compile "${strict[@]}" "$@" "${flags[@]}" -Wl,-rpath,"$libdir" -lm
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
  nm -D --defined-only "$libdir/libpardev.so" | awk '$2 != "A" { print $3 }' >versioned
  equal "$(sed '/@@PARDEV_[0-9.]*$/d' versioned)" ''
  cut -d@ -f1 versioned | sort >exported
  contains declared pdv_context_create
  diff declared exported
  equal "$(sed '/^pdv_/d' exported)" ''
}

test_each_function_has_a_comment_in_its_paragraph() {
  only_builds
  awk -v RS= '/(^|\n)PDV_API / && !/^\/\*/ { print FILENAME ": " $0 }' "$prefix"/include/pardev/*.h >bare
  equal "$(cat bare)" ''
}

# PDV_CHECK_CLOSE and its like call pdv_check_close_at and its like.
test_each_function_is_called_by_a_test() {
  only_builds
  local comment='/\*.*?\*/' literal=$'([\'"])(\\\\.|.)*?\\1'
  find "$root/tests" -name '*.[ch]' -exec \
    grep -hzoP "(?s)(?:$comment|$literal)(*SKIP)(*F)|\b(pdv_|PDV_CHECK)\w*" {} + |
    tr '\0' '\n' | sed 's/^PDV_CHECK.*/\L&_at/' | sort -u >named
  nm -D --defined-only "$libdir/libpardev.so" | awk -F '[ @]' '$2 != "A" { print $3 }' | sort >exported
  contains exported pdv_context_create
  equal "$(comm -23 exported named)" ''
}

test_the_library_links_neither_cuda_nor_mpi() {
  only_builds
  run 0 ldd "$libdir/libpardev.so"
  contains out libhwloc
  mv out libraries
  run 1 grep -E '^\s*lib(cu|nv|nccl|mpi)' libraries
  nm -D --undefined-only "$libdir/libpardev.so" >symbols
  run 1 grep -E ' (cu[A-Z]|cuda|cublas|nccl|P?MPI_)' symbols
}

test_the_static_library_links() {
  only_builds
  local flags
  read -ra flags < <(pardev_flags --cflags --libs --static)
  [[ $(readelf -SW "$libdir/libpardev.a") != *.gnu.lto_* ]] || fail 'it holds bytecode'
  compile -O0 "$examples"/{train_mlp.c,support/*.c} "${flags[@]/#-lpardev/-l:libpardev.a}" -lz -o static
  run 0 ./static --help
  [[ $(readelf -d static) != *libpardev* ]] || fail 'it needs the shared library'
}

test_the_installed_example_builds_and_trains() {
  only_builds
  equal "$(pardev_flags --variable=examplesdir)" "$examples"
  compile_with_pardev "$examples"/{train_mlp.c,support/*.c} -lz -o train
  make_data 100
  run 0 ./train --data "$data" --epochs 8 --batch 50 --json
  holds '.[0] | .test_accuracy > 0.9 and .replicas_identical'
}

test_the_library_has_a_soname_and_nothing_names_the_checkout() {
  only_builds
  equal "$(readlink "$libdir/libpardev.so")" libpardev.so.0
  equal "$(readlink "$libdir/libpardev.so.0")" "libpardev.so.$(pardev_flags --modversion)"
  find "$prefix" -type f \( -name '*.so*' -o -name pardev \) -exec readelf -d {} + >dynamic
  contains dynamic 'soname: [libpardev.so.0]'
  grep -E '\((NEEDED|RPATH|RUNPATH)\)' dynamic >needs
  run 1 grep -F -e "$root" -e "$build" -e '[build/' needs
  equal "$(find "$prefix" -xtype l -o -lname '/*' -o ! -perm -o=r)" ''
  run 1 grep -E -r '@[A-Z_]+@' "$libdir"/{pkgconfig,cmake} "$prefix/share/man"
  for linked in LICENSE include/pardev/file.h examples/train_mlp.c; do
    cmp "$root/$linked" "$prefix/share/doc/pardev/$linked"
  done
}

test_a_cpp_project_finds_it_with_cmake() {
  only_builds
  cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.19)
project(user CXX)
foreach(other 99 $(pardev_flags --modversion).1 0...<$(pardev_flags --modversion))
  find_package(pardev \${other} QUIET)
  if(pardev_FOUND)
    message(FATAL_ERROR "it passes for version \${other}")
  endif()
endforeach()
find_package(pardev $(pardev_flags --modversion) EXACT REQUIRED)
find_package(pardev 0.1 REQUIRED)
add_executable(shared main.cpp)
target_link_libraries(shared pardev::pardev)
add_executable(static main.cpp)
target_link_libraries(static pardev::pardev_static)
END
  cat >main.cpp <<'END'
#include <pardev/pardev.h>
int main() {
  pdv_context *context = nullptr;
  return pdv_context_create(nullptr, &context) || pdv_context_close(context);
}
END
  run 0 cmake -G Ninja -B made -DCMAKE_PREFIX_PATH="$libdir/cmake"
  run 0 cmake --build made
  run 0 made/shared
  run 0 made/static
  run 0 ldd made/shared
  contains out "=> $libdir/libpardev.so.0"
}

test_the_installed_simulator_runs_the_librarys_kernels_and_a_users() {
  only_builds
  [[ $(configured cuda_choice) == with_cuda ]] || skip 'this build has no CUDA back end'
  local launch=$prefix/bin/pardev-with-simulated-gpus
  run 0 "$launch" 2 "$prefix/bin/pardev" check --devices 'gpu:*' --case core/matmul
  run 0 "$launch" 1 printenv LD_LIBRARY_PATH
  contains out "$libdir/pardev/simulator"
  refused 1 "no kernel is named 'one_hot'" "$launch" 1 own_kernel
  run 0 "$launch" --kernels="$examples/own_kernel.cu" 2 own_kernel
  CUDA_HOME=$PWD refused 2 'set CUDA_HOME' "$launch" --kernels="$examples/own_kernel.cu" 1 true
  refused 2 'in a checkout' "$launch" --build="$build" 1 true
}

test_a_channel_is_installed_for_each_mpi_that_was_found() {
  local family
  [[ -n $(configured mpicc_openmpi)$(configured mpicc_mpich) ]] || skip 'configure found no MPI'
  for family in openmpi mpich; do
    [[ -z $(configured "mpicc_$family") ]] || cmp {"$build/lib","$libdir/pardev"}/"pardev-$family.so"
  done
}

test_the_manual_page_has_the_commands_and_flags_of_the_help() {
  only_builds
  local page=$prefix/share/man/man1/pardev.1 command
  run 0 groff -man -ww -z "$page"
  equal "$(cat err)" ''
  for command in $(pardev --help | awk '/^  [a-z]/ { print $1 }'); do
    pardev "$command" --help | awk 'sub(/^Usage: /, "") { print } /^  --/ { print $1 }'
  done >help
  sed 's/\\-/-/g' "$page" | awk 'sub(/^\.SS /, "") { print } is_tag && $2 ~ /^--/ { print $2 }
                                 { is_tag = /^\.T[PQ]/ }' >manual
  contains help --json
  diff help manual
}

test_the_program_in_the_readme_runs() {
  awk '/^```/ { is_c = /c$/; next } is_c' "$root/README.md" >sum.c
  compile_with_pardev sum.c -o sum
  run 0 ./sum
  while read -r line; do contains sum.c "/* $line */"; done <out
  contains out 55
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
  compile_with_pardev -D_GNU_SOURCE -shared -fPIC "$examples"/opencl/*.c -lOpenCL -Wl,--no-undefined
  cmp "$(pardev_flags --variable=plugindir)/pardev-opencl.so" "$build/lib/pardev-opencl.so"
}

run_tests
