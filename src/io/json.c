#include "io/json.h"

#include <string.h>

#include "base/text.h"

enum { MOST_NESTING = 64 };

static uint32_t read_hex(pdvi_scanner *in) {
  uint32_t unit = 0;
  for (int i = 0; i < 4; i++, in->at++) {
    int letter = *in->at | 0x20;
    bool is_digit = *in->at >= '0' && *in->at <= '9';
    if (!is_digit && (letter < 'a' || letter > 'f')) {
      pdvi_scan_refuse(in, "expected four hexadecimal digits");
      break;
    }
    unit = unit << 4 | (uint32_t)(is_digit ? *in->at - '0' : letter - 'a' + 10);
  }
  return unit;
}

/* After "\u". A character beyond 16 bits is a pair of surrogates. */
static uint32_t read_code(pdvi_scanner *in) {
  uint32_t high = read_hex(in);
  if (high < 0xD800 || high > 0xDFFF) return high;
  uint32_t low = 0;
  if (high < 0xDC00 && in->at[0] == '\\' && in->at[1] == 'u') {
    in->at += 2;
    low = read_hex(in);
  }
  if (low < 0xDC00 || low > 0xDFFF) pdvi_scan_refuse(in, "half of a surrogate pair");
  return 0x10000 + ((high & 0x3FF) << 10 | (low & 0x3FF));
}

static char *put_utf8(char *to, uint32_t code) {
  static const unsigned char leads[] = {0, 0xC0, 0xE0, 0xF0};
  int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *to++ = (char)(leads[more] | code >> 6 * more);
  while (more--) *to++ = (char)(0x80 | (code >> 6 * more & 0x3F));
  return to;
}

/* After the backslash. No escape is shorter than what it stands for, so `to` stays behind. */
static char *decode_escape(pdvi_scanner *in, char *to) {
  static const char letters[] = "\"\\/bfnrt";
  static const char meanings[] = "\"\\/\b\f\n\r\t";
  const char *letter = *in->at ? strchr(letters, *in->at) : NULL;
  if (!letter && *in->at != 'u') {
    pdvi_scan_refuse(in, "an unknown escape");
    return to;
  }
  in->at++;
  uint32_t code = letter ? (uint32_t)meanings[letter - letters] : read_code(in);
  /* As a C string it would pass for another, shorter text. */
  if (!code)
    pdvi_scan_fail(in, pdv_error_new(PDV_UNIMPLEMENTED, "a text in the header holds \\u0000"));
  return in->error ? to : put_utf8(to, code);
}

const char *pdvi_json_string(pdvi_scanner *in) {
  if (!pdvi_scan_accept(in, "\"")) pdvi_scan_refuse(in, "expected a string");
  char *text = in->at;
  char *to = text;
  while (!in->error && *in->at != '"') {
    uint32_t code = 0;
    size_t length = pdvi_decode_character(in->at, &code);
    if (!length) {
      pdvi_scan_refuse(in, "a text is not UTF-8");
    } else if (code < ' ') {
      pdvi_scan_refuse(in, in->at == in->end ? "a text has no end" : "a bare control character");
    } else if (code == '\\') {
      in->at++;
      to = decode_escape(in, to);
    } else {
      while (length--) *to++ = *in->at++;
    }
  }
  if (in->error) return "";
  in->at++;
  *to = '\0';
  return text;
}

static bool next_between(pdvi_scanner *in, int index, const char *open, const char *close) {
  if (!index) pdvi_scan_expect(in, open);
  if (pdvi_scan_accept(in, close)) return false;
  if (index && !pdvi_scan_accept(in, ",")) pdvi_scan_refuse(in, "expected ',' or '%s'", close);
  return !in->error;
}

const char *pdvi_json_next_key(pdvi_scanner *in, int index) {
  if (!next_between(in, index, "{", "}")) return NULL;
  const char *key = pdvi_json_string(in);
  pdvi_scan_expect(in, ":");
  return in->error ? NULL : key;
}

bool pdvi_json_next_item(pdvi_scanner *in, int index) { return next_between(in, index, "[", "]"); }

static void skip_digits(pdvi_scanner *in) {
  if (*in->at < '0' || *in->at > '9') pdvi_scan_refuse(in, "expected a value");
  while (*in->at >= '0' && *in->at <= '9') in->at++;
}

static void skip_number(pdvi_scanner *in) {
  in->at += *in->at == '-';
  skip_digits(in);
  if (*in->at == '.') {
    in->at++;
    skip_digits(in);
  }
  if (*in->at == 'e' || *in->at == 'E') {
    in->at += in->at[1] == '+' || in->at[1] == '-' ? 2 : 1;
    skip_digits(in);
  }
}

static void skip_within(pdvi_scanner *in, int depth) {
  char first = pdvi_scan_peek(in);
  if (depth > MOST_NESTING) {
    pdvi_scan_fail(in, pdv_error_new(PDV_UNIMPLEMENTED, "the header is nested more than %d deep",
                                     MOST_NESTING));
  } else if (first == '{') {
    for (int i = 0; pdvi_json_next_key(in, i); i++) skip_within(in, depth + 1);
  } else if (first == '[') {
    for (int i = 0; pdvi_json_next_item(in, i); i++) skip_within(in, depth + 1);
  } else if (first == '"') {
    pdvi_json_string(in);
  } else if (!pdvi_scan_accept(in, "null") && !pdvi_scan_accept(in, "true") &&
             !pdvi_scan_accept(in, "false")) {
    skip_number(in);
  }
}

void pdvi_json_skip(pdvi_scanner *in) { skip_within(in, 0); }
