# The manual: its code compiles, its programs print what it says, and its links and names exist.
# shellcheck shell=bash
source "${0%/*}/harness.sh"
source "$root/tests/tools/mpi.sh"

# The reference is left out: it is made from the headers, which are compiled as they are.
pages=("$root"/*.md)
for page in "$root"/docs/*.md; do [[ $page == */api.md ]] || pages+=("$page"); done

only_reads() { skip_if_sanitized 'it runs nothing of the library'; }

# Writes each block of C or Python to PAGE.LINE.c or .py, or to the name in a first line such as
# /* train.c */. An `output` block goes to FILE.out, for the file before it.
extract_code() {
  awk 'FNR == 1 { page = FILENAME; sub(/.*\//, "", page) }
       /^```/ { language = language ? "" : substr($0, 4) " "; file = ""; next }
       language == "output " { print >(code ".out") }
       language != "c " && language != "python " { next }
       !file { code = file = /^\/\* [a-z]+\.[ch] \*\/$/ ? $2 : page "." FNR (language == "c " ? ".c" : ".py") }
       { print >file }' "${pages[@]}"
}

# compile COMMAND_LINE ARGUMENT...
compile() { eval "run 0 $1" '-std=c11 -Wall -Wextra -Wpedantic -Werror -I"$root/include" "${@:2}"'; }

# With the build's own compiler and flags, since a sanitized library needs a sanitized program.
build_program() {
  compile "$(configured cc) $(configured cflags) $(configured ldflags)" "$1" -o "${1%.c}" \
    -L"$build/lib" -Wl,-rpath,"$build/lib" -lpardev -lm
}

# check_fragments COMPILER FILE...: loose statements are put in a function.
check_fragments() {
  local file
  for file in "${@:2}"; do
    head -n 1 "$file" | grep -qE '^(#include|static|/\*)' ||
      sed -i -e '1i void fragment(void) {' -e '$a }' "$file"
  done
  compile "$1" -Wno-unused -fsyntax-only -I"$root"/{src,tests} \
    -include "$root/tests/tools/docs_names.h" "${@:2}"
}

test_the_programs_run_and_print_what_the_pages_say() {
  extract_code
  local program
  compgen -G 'README.md.*.c' >/dev/null || fail 'the README has no program'
  compgen -G '*.c.out' >/dev/null || fail 'no program has an output'
  for program in *.c; do
    grep -q 'int main' "$program" || continue
    build_program "$program"
    ! grep -q pdv_cluster_open "$program" || continue
    run 0 "./${program%.c}"
    [[ ! -e $program.out ]] || diff "$program.out" out
  done
}

test_the_program_in_the_guide_to_clusters_runs() {
  use_mpi openmpi
  extract_code
  mv "$(grep -l 'int main' clusters.md.*.c)" count.c
  build_program count.c
  run 0 launch 2 ./count
  [[ $(cat out) =~ ^([2-9]|[0-9]{2,})\ replicas$ ]] || fail "$(cat out)"
}

test_the_tutorials_two_processes_train_as_one_does_and_are_traced() {
  use_mpi openmpi
  extract_code
  build_program train.c
  build_program cluster.c
  run 0 ./train
  run 0 launch 2 ./cluster
  cmp one.safetensors two.safetensors
  holds '[.[0].traceEvents[] | select(.name == "matmul").pid] | unique == [1, 2]' trace.json
}

test_the_tutorials_test_finds_the_bug_that_it_suggests() {
  skip_if_sanitized 'the program exits at its error, and frees nothing'
  extract_code
  sed -i 's/counter, false/counter, true/' model.h
  build_program test.c
  refused 1 'replica 1' ./test
  contains err test.c:
}

test_the_fragments_compile() {
  only_reads
  extract_code
  mapfile -t fragments < <(grep -LE 'int main|MPI_' ./*.c)
  check_fragments "$(configured cc)" "${fragments[@]}"
}

test_the_fragments_that_call_mpi_compile() {
  use_mpi openmpi
  extract_code
  mapfile -t fragments < <(grep -l MPI_ ./*.c)
  check_fragments "$mpicc -include mpi.h" "${fragments[@]}"
}

# python/tests/test_examples.py and tests/python/cluster_test.sh run those of that page.
test_python_stands_only_on_the_page_whose_blocks_are_run() {
  only_reads
  extract_code
  equal "$(printf '%s\n' ./*.py | cut -d. -f2 | sort -u)" /python
}

test_every_c_name_is_in_a_header() {
  only_reads
  names() { grep -ohE '\b(pdv|PDV)_\w+' "$@" | sort -u; }
  equal "$(comm -23 <(names "${pages[@]}") <(names "$root"/include/pardev/*.h))" ''
}

prose_of() { awk '/^```/ { is_code = !is_code } !is_code' "$1"; }

# As GitHub makes them.
anchors_of() { prose_of "$1" | sed -nE '/^#+ /{ s/^#+ //; s/[^[:alnum:] _-]//g; s/ /-/g; s/.*/\L&/p }'; }

test_every_link_leads_somewhere_and_the_readme_leads_to_every_page() {
  only_reads
  local page link file
  for page in "${pages[@]}"; do
    while read -r link; do
      file=${page%/*}/${link%%#*}
      [[ $link != '#'* ]] || file=$page
      [[ -e $file && ($link != *'#'* || $'\n'$(anchors_of "$file")$'\n' == *$'\n'"${link#*#}"$'\n'*) ]] ||
        echo "${page#"$root/"}: $link"
    done < <(prose_of "$page" | grep -oP '\]\(\K(?!https?:)[^)]+' || true)
  done >broken
  equal "$(cat broken)" ''
  for page in "$root"/docs/*.md; do contains "$root/README.md" "(docs/${page##*/})"; done
}

run_tests
