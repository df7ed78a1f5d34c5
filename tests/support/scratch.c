#include "support/scratch.h"

#include <dirent.h>
#include <ftw.h>

#include "support/harness.h"

static struct leftovers {
  bool is_in_use;
  char **texts;
  size_t text_count;
  char folder[32];
} left;

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
                        UNUSED struct FTW *place) {
  return remove(path);
}

static void clear_up(UNUSED void *arg) {
  if (left.folder[0]) nftw(left.folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
  for (size_t i = 0; i < left.text_count; i++) free(left.texts[i]);
  free(left.texts);
  left = (struct leftovers){0};
}

static void use(void) {
  if (!left.is_in_use) after_teardown(clear_up, NULL);
  left.is_in_use = true;
}

const char *make_folder(void) {
  use();
  if (left.folder[0]) return left.folder;
  (void)snprintf(left.folder, sizeof left.folder, "/tmp/pardev-XXXXXX");
  assert_non_null(mkdtemp(left.folder));
  return left.folder;
}

const char *path_of(const char *name) { return text_from("%s/%s", make_folder(), name); }

int files_in_folder(void) {
  DIR *folder = opendir(make_folder());
  int count = 0;
  while (folder && readdir(folder)) count++;
  if (folder) closedir(folder);
  return count - 2;
}

const char *text_from(const char *format, ...) {
  use();
  char **texts = realloc(left.texts, (left.text_count + 1) * sizeof *texts);
  if (!texts) abort();
  left.texts = texts;
  va_list args;
  va_start(args, format);
  int length = vasprintf(&texts[left.text_count], format, args);
  va_end(args);
  assert_true(length >= 0);
  return texts[left.text_count++];
}
