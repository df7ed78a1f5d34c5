#include "flags.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "check.h"

enum { HELP_COLUMN = 26 };

static void print_help(const char *usage, const flag *flags) {
  printf("Usage: %s\n\n", usage);
  for (const flag *f = flags; f->name; f++) {
    int width = printf("  %s %s", f->name, f->value ? f->value : "");
    printf("%*s %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", f->help);
  }
  check_output();
}

static bool is_word(const char *word, const char *text, size_t length) {
  return strlen(word) == length && memcmp(word, text, length) == 0;
}

static const flag *find_flag(const flag *flags, const char *name, size_t length) {
  for (const flag *f = flags; f->name; f++) {
    if (is_word(f->name, name, length)) return f;
  }
  errx(EXIT_USAGE, "unknown flag '%.*s'; try --help", (int)length, name);
}

static int find_choice(const flag *f, const char *word) {
  const char *rest = f->value;
  for (int position = 0;; position++) {
    size_t length = strcspn(rest, "|");
    if (is_word(word, rest, length)) return position;
    if (!rest[length]) errx(EXIT_USAGE, "%s takes %s, not '%s'", f->name, f->value, word);
    rest += length + 1;
  }
}

bool parse_number(const char *text, int64_t min, int64_t max, int64_t *out_number) {
  char *end = NULL;
  errno = 0;
  *out_number = strtoll(text, &end, 10);
  return errno == 0 && end != text && !*end && *out_number >= min && *out_number <= max;
}

static void add_value(const flag *f, const char *value) {
  flag_values *values = f->values;
  if (values->count == MOST_FLAG_VALUES) {
    errx(EXIT_USAGE, "%s may be given at most %d times", f->name, values->count);
  }
  values->texts[values->count++] = value;
}

static void set_value(const flag *f, const char *value) {
  if (!value || !*value) errx(EXIT_USAGE, "%s needs a value: %s", f->name, f->value);
  if (f->text) *f->text = value;
  if (f->values) add_value(f, value);
  if (f->choice) *f->choice = find_choice(f, value);
  if (f->number && !parse_number(value, f->min, f->max, f->number)) {
    errx(EXIT_USAGE, "%s takes a whole number from %" PRId64 " to %" PRId64 ", not '%s'", f->name,
         f->min, f->max, value);
  }
}

int flags_parse(int argc, char **argv, const char *usage, const flag *flags) {
  int operand_count = 0;
  bool flags_ended = false;
  for (int i = 1; i < argc; i++) {
    char *argument = argv[i];
    if (flags_ended || argument[0] != '-' || !argument[1]) {
      argv[operand_count++] = argument;
    } else if (strcmp(argument, "--") == 0) {
      flags_ended = true;
    } else if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0) {
      print_help(usage, flags);
      exit(EXIT_SUCCESS);
    } else {
      size_t length = strcspn(argument, "=");
      const flag *f = find_flag(flags, argument, length);
      if (f->on && argument[length]) errx(EXIT_USAGE, "%s takes no value", f->name);
      if (f->on) {
        *f->on = true;
      } else {
        set_value(f, argument[length] ? argument + length + 1 : argv[++i]);
      }
    }
  }
  return operand_count;
}

void flags_parse_all(int argc, char **argv, const char *usage, const flag *flags) {
  if (flags_parse(argc, argv, usage, flags) > 0) {
    errx(EXIT_USAGE, "unexpected argument '%s'; try --help", argv[0]);
  }
}
