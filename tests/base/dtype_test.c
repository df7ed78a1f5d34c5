#include "base/dtype.h"
#include "support/harness.h"

TEST(dtypes_have_names_and_sizes) {
  static const size_t sizes[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 0};
  for (int dtype = 0; dtype < COUNT_OF(sizes); dtype++) {
    assert_int_equal(pdv_dtype_size(dtype), sizes[dtype]);
    assert_int_equal(pdv_dtype_from_name(pdv_dtype_name(dtype)), sizes[dtype] ? dtype : 0);
  }
  assert_string_equal(pdv_dtype_name(PDV_BFLOAT16), "bfloat16");
  assert_string_equal(pdv_dtype_name(-1), "unknown");
  assert_int_equal(pdv_dtype_from_name(NULL), PDV_NO_DTYPE);
  assert_string_equal(pdvi_format_dtypes(PDV_SIGNED_DTYPES).text, "int8, int16, int32, int64");
  assert_string_equal(pdvi_format_dtypes(PDV_UNSIGNED_DTYPES | PDV_FLOAT_DTYPES).text,
                      "uint8, uint16, uint32, uint64, float16, bfloat16, float32, float64");
  assert_null(strstr(pdvi_format_dtypes(UINT32_MAX).text, "..."));
}

TEST(an_integer_takes_only_what_it_can_hold_exactly) {
  static const struct {
    pdv_dtype dtype;
    double least, end;
  } ranges[] = {{PDV_BOOL, 0, 2},
                {PDV_INT8, -0x1p7, 0x1p7},
                {PDV_INT16, -0x1p15, 0x1p15},
                {PDV_INT32, -0x1p31, 0x1p31},
                {PDV_INT64, -0x1p63, 0x1p63},
                {PDV_UINT8, 0, 0x1p8},
                {PDV_UINT16, 0, 0x1p16},
                {PDV_UINT32, 0, 0x1p32},
                {PDV_UINT64, 0, 0x1p64}};
  uint64_t element = 0;
  for (int i = 0; i < COUNT_OF(ranges); i++) {
    const double held[] = {ranges[i].least, floor(nextafter(ranges[i].end, 0))};
    for (int j = 0; j < COUNT_OF(held); j++) {
      assert_true(pdvi_element_from_double(ranges[i].dtype, held[j], &element));
      assert_true(pdvi_element_to_double(ranges[i].dtype, &element) == held[j]);
    }
    const double refused[] = {floor(nextafter(ranges[i].least, -INFINITY)), ranges[i].end, 0.5, NAN,
                              INFINITY};
    for (int j = 0; j < COUNT_OF(refused); j++)
      assert_false(pdvi_element_from_double(ranges[i].dtype, refused[j], &element));
  }
  assert_false(pdvi_element_from_double(PDV_NO_DTYPE, 0, &element));
}

TEST(counting_elements_refuses_what_overflows_even_beside_an_empty_axis) {
  int64_t count = -1;
  EXPECT_OK(pdvi_count_elements(PDV_INT8, 0, NULL, &count));
  assert_int_equal(count, 1);
  EXPECT_OK(pdvi_count_elements(PDV_INT8, 1, (int64_t[]){INT64_MAX}, &count));
  assert_int_equal(count, INT64_MAX);
  EXPECT_OK(pdvi_count_elements(PDV_INT64, 3, (int64_t[]){2, 0, 3}, &count));
  assert_int_equal(count, 0);
  EXPECT_ERROR(pdvi_count_elements(PDV_INT16, 1, (int64_t[]){INT64_C(1) << 62}, &count),
               PDV_INVALID_ARGUMENT, "overflows");
  EXPECT_ERROR(pdvi_count_elements(PDV_INT8, 3, (int64_t[]){0, INT64_MAX, 2}, &count),
               PDV_INVALID_ARGUMENT, "overflows");
}
