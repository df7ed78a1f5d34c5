/* pardev inspect. It prints as it goes, since a file may list 262,144 tensors. */
#include <inttypes.h>

#include "commands.h"
#include "support/check.h"
#include "support/flags.h"

enum { TYPE_COLUMNS = 10, SHAPE_COLUMNS = 22 };

/* The character that starts this valid UTF-8, if it could steer a terminal: a control character,
 * or one that breaks a line or turns its direction. Otherwise 0. */
static unsigned steering_character(const unsigned char *text) {
  if (text[0] < ' ' || text[0] == 0x7F) return text[0];
  if (text[0] == 0xC2 && text[1] < 0xA0) return text[1];
  unsigned code = text[0] == 0xE2 ? 0x2000 | (text[1] & 0x3FU) << 6 | (text[2] & 0x3FU) : 0;
  return (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069) ? code : 0;
}

/* As the inside of a JSON string, though only in JSON does a quote need its escape. Returns the
 * number of bytes. */
static int print_text(const char *text, bool json) {
  int printed = 0;
  for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
    unsigned code = steering_character(at);
    if (code) {
      printed += code == '\n' ? printf("\\n") : printf("\\u%04x", code);
      at += (code >= 0x80) + (code >= 0x800);
    } else if (*at == '\\' || (json && *at == '"')) {
      printed += printf("\\%c", *at);
    } else {
      printed += putchar_unlocked(*at) != EOF;
    }
  }
  return printed;
}

static void print_json_text(const char *before, const char *text) {
  printf("%s\"", before);
  print_text(text, true);
  putchar('"');
}

static int print_shape(const pdv_file_entry *entry) {
  int printed = printf("[");
  for (int axis = 0; axis < entry->rank; axis++)
    printed += printf("%s%" PRId64, axis > 0 ? ", " : "", entry->dims[axis]);
  return printed + printf("]");
}

static void print_as_json(const pdv_file *file) {
  printf("{\"format\": \"%s\", \"tensors\": [", pdv_file_format(file));
  for (int i = 0; i < pdv_file_entry_count(file); i++) {
    const pdv_file_entry *entry = pdv_file_entry_at(file, i);
    print_json_text(i > 0 ? ", {\"name\": " : "{\"name\": ", entry->name);
    if (entry->dtype) {
      print_json_text(", \"dtype\": ", pdv_dtype_name(entry->dtype));
    } else {
      fputs(", \"dtype\": null", stdout);
    }
    print_json_text(", \"stored_type\": ", entry->type_name);
    fputs(", \"shape\": ", stdout);
    print_shape(entry);
    printf(", \"bytes\": %" PRId64 "}", entry->bytes);
  }
  fputs("], \"metadata\": {", stdout);
  for (int i = 0; i < pdv_file_key_count(file); i++) {
    const char *key = pdv_file_key_at(file, i);
    print_json_text(i > 0 ? ", " : "", key);
    print_json_text(": ", pdv_file_metadata(file, key));
  }
  puts("}}");
}

static void pad(int printed, int columns) {
  printf("%*s", printed < columns ? columns - printed : 1, "");
}

/* The name comes last, so that no length of it upsets the columns. */
static void print_entry(const pdv_file_entry *entry) {
  fputs("  ", stdout);
  pad(print_text(entry->dtype ? pdv_dtype_name(entry->dtype) : entry->type_name, false),
      TYPE_COLUMNS);
  int printed = print_shape(entry);
  if (*entry->name) pad(printed, SHAPE_COLUMNS);
  print_text(entry->name, false);
  puts(entry->dtype && entry->rank <= PDV_MAX_RANK ? "" : "  (not supported)");
}

static void print_as_table(const pdv_file *file) {
  int count = pdv_file_entry_count(file);
  int64_t bytes = 0;
  for (int i = 0; i < count; i++) bytes += pdv_file_entry_at(file, i)->bytes;
  printf("%s: %d tensor%s, %" PRId64 " bytes of data\n", pdv_file_format(file), count,
         count == 1 ? "" : "s", bytes);
  for (int i = 0; i < count; i++) print_entry(pdv_file_entry_at(file, i));
  if (pdv_file_key_count(file) > 0) puts("metadata:");
  for (int i = 0; i < pdv_file_key_count(file); i++) {
    const char *key = pdv_file_key_at(file, i);
    fputs("  ", stdout);
    print_text(key, false);
    fputs(": ", stdout);
    print_text(pdv_file_metadata(file, key), false);
    putchar('\n');
  }
}

int inspect_command(int argc, char **argv) {
  bool json = false;
  const flag flags[] = {{"--json", NULL, "print a JSON object", .on = &json}, {0}};
  int file_count = flags_parse(argc, argv,
                               "pardev inspect [--json] FILE\n\nLists the tensors and the metadata "
                               "of a safetensors or .npy file.",
                               flags);
  if (file_count != 1) errx(EXIT_USAGE, "inspect takes one file; try --help");
  pdv_file *file = NULL;
  check(pdv_file_open(argv[0], &file));
  (json ? print_as_json : print_as_table)(file);
  pdv_file_close(file);
  return EXIT_SUCCESS;
}
