/* A folder and texts that last until the test's teardown. For the main thread. */
#ifndef TESTS_SUPPORT_SCRATCH_H
#define TESTS_SUPPORT_SCRATCH_H

/* The test's own folder, which starts empty and is removed with its files. */
const char *make_folder(void);

/* The path of `name` in that folder. */
const char *path_of(const char *name);

int files_in_folder(void);

const char *text_from(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
