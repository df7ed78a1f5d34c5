/* What opening a file accepts, and what it refuses. */
#include <sys/stat.h>
#include <unistd.h>

#include "io/files.h"

#define ENTRY(type, shape, offsets) \
  "{'dtype':'" type "','shape':[" shape "],'data_offsets':[" offsets "]}"
#define BYTE ENTRY("U8", "1", "0,1")
#define DICT(type, shape) "{'descr': " type ", 'fortran_order': False, 'shape': " shape "}"

static void expect_refused(const char *path, pdv_code code, const char *cause) {
  pdv_file *file = NULL;
  EXPECT_ERROR(pdv_file_open(path, &file), code, path, cause);
  assert_null(file);
}

static const char *repeated(const char *part, size_t count) {
  size_t length = strlen(part);
  char *text = (char *)text_from("%*s", (int)(count * length), "");
  for (size_t i = 0; i < count * length; i++) text[i] = part[i % length];
  return text;
}

TEST(entries_and_metadata_are_listed_by_name) {
  pdv_file *file = open_file(write_safetensors(
      " \n{'z':{'data_offsets':[0,6], 'note':[{'a':-1.5e+3},null,true,'x'], 'shape':[3,1],\r\n"
      "\t'dtype':'BF16'},'__metadata__':{'b':'2','':''},'':" ENTRY("F64", "0", "0,0") ",'s':" ENTRY(
          "I8", "", "6,7") "}  ",
      NULL, 7));
  assert_string_equal(pdv_file_format(file), "safetensors");
  assert_int_equal(pdv_file_entry_count(file), 3);
  assert_string_equal(pdv_file_entry_at(file, 0)->name, "");
  assert_int_equal(pdv_file_entry_at(file, 1)->rank, 0);
  const pdv_file_entry *z = pdv_file_find(file, "z");
  assert_ptr_equal(z, pdv_file_entry_at(file, 2));
  assert_string_equal(z->type_name, "BF16");
  assert_true(z->dtype == PDV_BFLOAT16 && z->bytes == 6);
  assert_true(z->rank == 2 && z->dims[0] == 3 && z->dims[1] == 1);
  assert_int_equal(pdv_file_key_count(file), 2);
  assert_string_equal(pdv_file_key_at(file, 1), "b");
  assert_string_equal(pdv_file_metadata(file, "b"), "2");
  assert_false(pdv_file_entry_at(file, 3) || pdv_file_entry_at(file, -1) ||
               pdv_file_find(file, "y") || pdv_file_find(file, NULL) || pdv_file_key_at(file, 2) ||
               pdv_file_metadata(file, "z"));
}

TEST(types_that_pardev_lacks_are_listed_with_their_sizes) {
  pdv_file *file = open_file(write_safetensors(
      "{'a':" ENTRY("F6_E3M2", "2,2", "0,3") ",'b':" ENTRY("NEWER", "5", "3,4") "}", NULL, 4));
  assert_int_equal(pdv_file_find(file, "a")->bytes, 3);
  assert_int_equal(pdv_file_find(file, "b")->bytes, 1);
  file = open_file(write_npy(DICT("'|S3'", "(2,)"), NULL, 8));
  assert_int_equal(pdv_file_find(file, "")->bytes, 6);
}

TEST(a_file_may_hold_nothing) {
  const char *headers[] = {"{}", "{'__metadata__':null}", "{'__metadata__':{}}"};
  for (int i = 0; i < COUNT_OF(headers); i++) {
    pdv_file *file = open_file(write_safetensors(headers[i], NULL, 0));
    assert_int_equal(pdv_file_entry_count(file) + pdv_file_key_count(file), 0);
    assert_false(pdv_file_find(file, "") || pdv_file_metadata(file, ""));
  }
}

TEST(escapes_are_decoded) {
  pdv_file *file = open_file(write_safetensors(
      "{'\\u0041\\u00e9\\u20AC\\ud83d\\ude42\xC3\xA9\\'\\\\\\/\\b\\f\\n\\r\\t':" BYTE "}", NULL,
      1));
  assert_string_equal(pdv_file_entry_at(file, 0)->name,
                      "A\xC3\xA9\xE2\x82\xAC\xF0\x9F\x99\x82\xC3\xA9\"\\/\b\f\n\r\t");
}

TEST(damaged_safetensors_are_refused_with_the_cause) {
  static const struct {
    const char *json;
    size_t data_bytes;
    const char *cause;
  } rows[] = {
      {"{'a':" BYTE "}", 0, "cut short: tensor \"a\" ends 1 bytes past"},
      {"{'a':" BYTE "}", 3, "the last 2 bytes"},
      {"{'a':" ENTRY("U8", "1", "2,3") "}", 3, "a gap of 2 bytes before tensor \"a\""},
      {"{'a':" ENTRY("U8", "2", "0,2") ",'b':" ENTRY("U8", "2", "1,3") "}", 3,
       "\"a\" and \"b\" overlap"},
      {"{'a':" BYTE ",'b':" BYTE "}", 1, "overlap"},
      {"{'a':" ENTRY("U8", "2", "0,2") ",'b':" ENTRY("U8", "0", "1,1") "}", 2, "overlap"},
      {"{'a':" ENTRY("F4", "1", "1,0") "}", 1, "ends before it begins"},
      {"{'a':" ENTRY("F32", "2", "0,4") "}", 4, "4 bytes, which is not the size of float32[2]"},
      {"{'a':" ENTRY("F8_E4M3", "3", "0,4") "}", 4, "not the size of F8_E4M3[3]"},
      {"{'a':" ENTRY("C64", "1", "0,4") "}", 4, "not the size of C64[1]"},
      {"{'a':" ENTRY("F6_E2M3", "4", "0,4") "}", 4, "not the size of F6_E2M3[4]"},
      {"{'a':" ENTRY("F4", "3", "0,1") "}", 1, "not the size of F4[3]"},
      {"{'a':" ENTRY("F32", "4611686018427387904", "0,0") "}", 0, "overflows"},
      {"{'a':" ENTRY("U8", "9223372036854775807", "0,9223372036854775807") "}", 1, "cut short"},
      {"{'a':" ENTRY("U8", "1", "0,18446744073709551617") "}", 1, "a whole number"},
      {"{'a':" ENTRY("U8", "-1", "0,1") "}", 1, "at byte 36: expected a whole number"},
      {"{'a':" ENTRY("U8", "1.0", "0,1") "}", 1, "a whole number"},
      {"{'a':" ENTRY("U8", "01", "0,1") "}", 1, "a whole number"},
      {"{'a':" ENTRY("U8", "1,", "0,1") "}", 1, "a whole number"},
      {"{'a':" ENTRY("U8", "1", "0,1,1") "}", 1, "expected ']'"},
      {"{'a':" BYTE ",'\\u0061':" ENTRY("U8", "1", "1,2") "}", 2, "tensor \"a\" comes twice"},
      {"{'a':{'dtype':'U8','dtype':'I8'}}", 0, "\"dtype\" comes twice"},
      {"{'a':{'dtype':'U8','shape':[]}}", 0, "\"data_offsets\" is missing"},
      {"{'a':{'x':1e}}", 0, "expected a value"},
      {"{'__metadata__':{'k':'1','k':'2'}}", 0, "key \"k\" comes twice"},
      {"{'__metadata__':null,'__metadata__':{}}", 0, "comes twice"},
      {"{'__metadata__':{'k':1}}", 0, "expected a string"},
      {"{'a':" BYTE ",}", 1, "expected a string"},
      {"{'a':" BYTE, 1, "expected ',' or '}'"},
      {"{}{}", 0, "the end of the header"},
      {"{'a", 0, "no end"},
      {"{'a\\", 0, "unknown escape"},
      {"{'\\u12", 0, "hexadecimal"},
      {"{'\\ud83dx':" BYTE "}", 1, "surrogate"},
      {"{'\\ude42\\ude42':" BYTE "}", 1, "surrogate"},
      {"{'\xC0\x80':" BYTE "}", 1, "not UTF-8"},
      {"{'\xE2\x82", 0, "not UTF-8"},
      {"{'\n':" BYTE "}", 1, "control character"},
      {"{'\\u001b[2J\\u009b\\u202e':" BYTE "}", 0, "\"\\u001b[2J\\u009b\\u202e\""},
  };
  for (int i = 0; i < COUNT_OF(rows); i++)
    expect_refused(write_safetensors(rows[i].json, NULL, rows[i].data_bytes), PDV_DATA_LOSS,
                   rows[i].cause);
  expect_refused(write_bytes("\3\0\0\0\0\0\0\0{}", 11), PDV_DATA_LOSS, "the end of the header");
  expect_refused(write_bytes("\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF{\"", 10), PDV_DATA_LOSS,
                 "claims 18446744073709551615");
}

TEST(limits_are_named) {
  expect_refused(write_safetensors("{'a\\u0000b':" BYTE "}", NULL, 1), PDV_UNIMPLEMENTED,
                 "\\u0000");
  expect_refused(write_safetensors(text_from("{'a':{'x':%s", repeated("[{'k':", 9999)), NULL, 0),
                 PDV_UNIMPLEMENTED, "nested more than 64 deep");
  expect_refused(write_safetensors(text_from("{'a':{'shape':[%s", repeated("1,", 65)), NULL, 0),
                 PDV_UNIMPLEMENTED, "more than 64 axes");
  expect_refused(write_npy(text_from("{'descr':%s", repeated("[(", 9999)), NULL, 0), PDV_DATA_LOSS,
                 "no end");
  expect_refused(write_npy(text_from("{%*s}", 1 << 20, ""), NULL, 0), PDV_UNIMPLEMENTED,
                 "over the limit");
  expect_refused(write_bytes("\x93NUMPY\4\0\2\0\0\0{}", 14), PDV_UNIMPLEMENTED, "version 4.0");
}

TEST(a_long_name_is_cut_between_characters_in_a_message) {
  const char *json = text_from("{'%s':" BYTE "}", repeated("\xE2\x82\xAC", 999));
  pdv_error *error = pdv_file_open(write_safetensors(json, NULL, 0), &(pdv_file *){0});
  EXPECT_CONTAINS(pdv_error_message(error), "\xE2\x82\xAC\"... ends 1 bytes");
  EXPECT_ERROR(error, PDV_DATA_LOSS);
}

TEST(npy_headers_take_every_form) {
  const char *dicts[] = {
      "{'descr': '<i2', 'fortran_order': False, 'shape': (1, 3), }      \n",
      "{\"shape\":(1,3,),\"fortran_order\":True,\"descr\":\"=i2\"}",
      " { u'fortran_order' : False , u'descr' : u'i2' ,\n u'shape' : ( 1L , 3L ) }",
  };
  pdv_scope *s = open_cpus(1);
  for (int i = 0; i < COUNT_OF(dicts); i++) {
    pdv_file *file = open_file(write_npy(dicts[i], (int16_t[]){1, -2, 3, 99}, 8));
    assert_string_equal(pdv_file_format(file), "npy");
    assert_int_equal(pdv_file_find(file, "")->bytes, 6);
    EXPECT_TENSOR(pdv_load(s, file, NULL, NULL), "[[1, -2, 3]]");
  }
}

TEST(damaged_npy_files_are_refused_with_the_cause) {
  static const char *const rows[][2] = {
      {DICT("'<f4'", "(3,)"), "cut short: the array ends 4 bytes past"},
      {DICT("'|V2'", "(5,)"), "cut short"},
      {DICT("'<c16'", "()"), "the array ends 8 bytes past"},
      {DICT("'<U3'", "()"), "the array ends 4 bytes past"},
      {DICT("'<M8[s]'", "(2,)"), "the array ends 8 bytes past"},
      {DICT("'<f8'", "(4294967296, 4294967296)"), "overflows"},
      {DICT("'<f4'", "(-1,)"), "a whole number"},
      {DICT("'<f4'", "(2)"), "expected ','"},
      {DICT("'<f4'", "(1 2)"), "expected ','"},
      {DICT("'<f4'", "[2]"), "expected '('"},
      {DICT("'\xFF'", "()"), "not UTF-8"},
      {DICT("4", "()"), "expected a string"},
      {DICT("'<f4'", "(), 'shape': ()"), "\"shape\" comes twice"},
      {DICT("'<f4'", "(), 'more': 1"), "unknown key"},
      {DICT("'<f4'", "()") "x", "the end of the header"},
      {"{'descr': '<f4', 'shape': ()}", "\"fortran_order\" is missing"},
      {"{'fortran_order': 0}", "True or False"},
      {"{'descr\\", "no end"},
      {"", "expected '{'"},
  };
  for (int i = 0; i < COUNT_OF(rows); i++)
    expect_refused(write_npy(rows[i][0], NULL, 8), PDV_DATA_LOSS, rows[i][1]);
}

TEST(a_file_cut_anywhere_is_refused) {
  for (int is_npy = 0; is_npy < 2; is_npy++) {
    const char *path = is_npy ? write_npy(DICT("'<f4'", "(2,)"), NULL, 8)
                              : write_safetensors("{'a':" ENTRY("F32", "2", "0,8") "}", NULL, 8);
    struct stat whole;
    assert_int_equal(stat(path, &whole), 0);
    for (off_t size = whole.st_size - 1; size >= 0; size--) {
      assert_int_equal(truncate(path, size), 0);
      expect_refused(path, PDV_DATA_LOSS, "cut short");
    }
  }
}

TEST(other_things_are_called_what_they_are) {
  static const char *const rows[][2] = {
      {"PK\3\4\x14....\t...", ".npz"},
      {"\x80\2\x8A\nl\xFC\x9C........", "pickle"},
      {"\x80\3}q.X\1...aq\1K\1s.", "pickle"},
      {"\x80\4\x95\n.......}\x94", "pickle"},
      {"\x80\5\x95\n.......}\x94", "pickle"},
      {"version https://git-lfs.example/spec/v1\n", "Git LFS"},
      {"{\"vocab\": 50257}", "neither"},
  };
  for (int i = 0; i < COUNT_OF(rows); i++)
    expect_refused(write_bytes(rows[i][0], strlen(rows[i][0])), PDV_INVALID_ARGUMENT, rows[i][1]);
  assert_int_equal(mkfifo(path_of("pipe"), 0600), 0);
  expect_refused(path_of("pipe"), PDV_INVALID_ARGUMENT, "a pipe");
  expect_refused(make_folder(), PDV_INVALID_ARGUMENT, "a folder");
  expect_refused(path_of("missing"), PDV_NOT_FOUND, "No such file");
  EXPECT_ERROR(pdv_file_open(NULL, &(pdv_file *){0}), PDV_INVALID_ARGUMENT, "NULL");
  assert_false(pdv_file_format(NULL) || pdv_file_entry_at(NULL, 0) || pdv_file_find(NULL, "") ||
               pdv_file_key_at(NULL, 0) || pdv_file_metadata(NULL, ""));
}
