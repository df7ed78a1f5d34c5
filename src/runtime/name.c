#include "runtime/name.h"

#include <limits.h>
#include <string.h>

#include "base/text.h"

const pdvi_name pdvi_any_name = {.replica = PDVI_UNSET, .task = PDVI_UNSET, .id = PDVI_UNSET};
const pdvi_name pdvi_local_task = {.job = "localhost", .id = PDVI_UNSET};

/* Not <ctype.h>, whose answers depend on the locale. */
static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool take(const char **at, const char *prefix) {
  size_t length = strlen(prefix);
  if (strncmp(*at, prefix, length) != 0) return false;
  *at += length;
  return true;
}

static bool take_word(const char **at, char out_word[PDVI_WORD_BYTES]) {
  if (take(at, "*")) return true;
  if (!is_letter(**at)) return false;
  for (int length = 0; is_letter(**at) || is_digit(**at) || **at == '_'; length++) {
    if (length == PDVI_WORD_BYTES - 1) return false;
    out_word[length] = *(*at)++;
  }
  return true;
}

static bool take_number(const char **at, int *out_number) {
  if (take(at, "*")) return true;
  if (!is_digit(**at)) return false;
  int64_t number = 0;
  while (is_digit(**at)) {
    number = number * 10 + (*(*at)++ - '0');
    if (number > INT_MAX) return false;
  }
  *out_number = (int)number;
  return true;
}

static bool take_short_type(const char **at, pdvi_name *name) {
  const char *type = take(at, "cpu:") || take(at, "CPU:")   ? "CPU"
                     : take(at, "gpu:") || take(at, "GPU:") ? "GPU"
                                                            : NULL;
  if (type) memcpy(name->type, type, sizeof "CPU");
  return type;
}

enum { JOB = 1, REPLICA = 2, TASK = 4, DEVICE = 8 };

/* Returns which segment it was, or 0. */
static unsigned take_segment(const char **at, pdvi_name *name) {
  if (take(at, "job:")) return take_word(at, name->job) ? JOB : 0;
  if (take(at, "replica:")) return take_number(at, &name->replica) ? REPLICA : 0;
  if (take(at, "task:")) return take_number(at, &name->task) ? TASK : 0;
  if (take_short_type(at, name)) return take_number(at, &name->id) ? DEVICE : 0;
  if (!take(at, "device:") || !take_word(at, name->type)) return 0;
  return !take(at, ":") || take_number(at, &name->id) ? DEVICE : 0;
}

static bool parse(const char *at, pdvi_name *name) {
  if (!*at || strcmp(at, "/") == 0) return true;
  if (*at != '/') {
    bool has_type = take_short_type(&at, name) || (take_word(&at, name->type) && take(&at, ":"));
    return has_type && take_number(&at, &name->id) && !*at;
  }
  unsigned seen = 0;
  while (take(&at, "/")) {
    unsigned segment = take_segment(&at, name);
    if (!segment || seen & segment) return false;
    seen |= segment;
  }
  return !*at;
}

pdv_error *pdvi_name_parse(const char *text, pdvi_name *out_name) {
  *out_name = pdvi_any_name;
  if (parse(text, out_name)) return NULL;
  return pdv_error_new(PDV_INVALID_ARGUMENT,
                       "\"%.200s\" is not a device name, such as CPU:0 or "
                       "/job:localhost/replica:0/task:0/device:CPU:0",
                       text);
}

bool pdvi_name_is_word(const char *text) {
  char word[PDVI_WORD_BYTES];
  return is_letter(*text) && take_word(&text, word) && !*text;
}

pdvi_name_text pdvi_name_format(const pdvi_name *name) {
  pdvi_name_text formatted;
  pdvi_text text = pdvi_text_in(formatted.text, sizeof formatted.text);
  if (name->job[0]) pdvi_text_add(&text, "/job:%s", name->job);
  if (name->replica != PDVI_UNSET) pdvi_text_add(&text, "/replica:%d", name->replica);
  if (name->task != PDVI_UNSET) pdvi_text_add(&text, "/task:%d", name->task);
  if (name->id != PDVI_UNSET)
    pdvi_text_add(&text, "/device:%s:%d", name->type[0] ? name->type : "*", name->id);
  else if (name->type[0])
    pdvi_text_add(&text, "/device:%s:*", name->type);
  return formatted;
}

pdvi_name_text pdvi_name_format_short(const pdvi_name *name) {
  if (!pdvi_name_is_complete(name) || !pdvi_name_same_task(name, &pdvi_local_task))
    return pdvi_name_format(name);
  pdvi_name_text formatted;
  pdvi_text text = pdvi_text_in(formatted.text, sizeof formatted.text);
  pdvi_text_add(&text, "%s:%d", name->type, name->id);
  return formatted;
}

static bool has_task(const pdvi_name *name) {
  return name->job[0] && name->replica != PDVI_UNSET && name->task != PDVI_UNSET;
}

bool pdvi_name_is_complete(const pdvi_name *name) {
  return has_task(name) && name->type[0] && name->id != PDVI_UNSET;
}

bool pdvi_name_same_task(const pdvi_name *a, const pdvi_name *b) {
  return has_task(a) && strcmp(a->job, b->job) == 0 && a->replica == b->replica &&
         a->task == b->task;
}

static bool word_matches(const char *pattern, const char *word) {
  return !pattern[0] || strcmp(pattern, word) == 0;
}

static bool number_matches(int pattern, int number) {
  return pattern == PDVI_UNSET || pattern == number;
}

static bool task_matches(const pdvi_name *pattern, const pdvi_name *name) {
  return word_matches(pattern->job, name->job) && number_matches(pattern->replica, name->replica) &&
         number_matches(pattern->task, name->task);
}

bool pdvi_name_matches(const pdvi_name *pattern, const pdvi_name *name) {
  return number_matches(pattern->id, name->id) && word_matches(pattern->type, name->type) &&
         task_matches(pattern, name);
}
