/* Memory holds what is put in it. These cases run no kernel. */
#include <string.h>

#include "contract.h"
#include "support/check.h"

#define ROUND_TRIP \
  "`allocate` gives too little, or `copy` to or from the host moves the wrong bytes"

static void scalar(pdv_scope *s, const trial *t) {
  case_tensor host = pattern_on_host(pattern_of(t, 1, 0), 1);
  host.rank = 0;
  expect_tensor(s, pdv_constant(s, host.dtype, 0, NULL, host.data), &host, "a scalar");
  free(host.data);
}

static void empty(pdv_scope *s, const trial *t) { upload_settled(s, pattern_of(t, 0, 0)); }

static void sizes(pdv_scope *s, const trial *t) {
  for (int64_t power = 2; power <= 1 << 12; power *= 2) {
    for (int64_t count = power - 1; count <= power + 1; count++) {
      pattern p = pattern_of(t, count, (int)count);
      expect(s, upload(s, p), p, 1, text_of("%d elements", (int)count).text);
    }
  }
}

static void large(pdv_scope *s, const trial *t) {
  upload_settled(s, pattern_of(t, (5 << 20) / sizeof(float) + 1, 0));
}

/* Any bits must come back, those of a NaN included, and so must a last odd byte. */
static void every_dtype(pdv_scope *s, const trial *t) {
  enum { COUNT = 37 };
  for (pdv_dtype dtype = PDV_BOOL; pdv_dtype_size(dtype) > 0; dtype++) {
    uint64_t sent[COUNT];
    for (int i = 0; i < COUNT; i++) sent[i] = random_bits(t->seed + dtype, i);
    pdv_tensor *x = pdv_constant(s, dtype, 1, (int64_t[]){COUNT}, sent);
    size_t bytes = COUNT * pdv_dtype_size(dtype);
    uint8_t got[sizeof sent + 1] = {0};
    pdv_scope_fail(s, pdv_tensor_read(replica_part(s, x, 0), got, bytes));
    if (memcmp(got, sent, bytes) != 0)
      pdv_scope_fail(s, MISMATCH("%s came back with other bits", pdv_dtype_name(dtype)));
    if (got[bytes] != 0)
      pdv_scope_fail(s, MISMATCH("a read of %zu bytes wrote past its end", bytes));
  }
}

static void neighbours(pdv_scope *s, const trial *t) {
  enum { COUNT = 48 };
  pattern patterns[COUNT];
  pdv_tensor *xs[COUNT];
  for (int i = 0; i < COUNT; i++) {
    patterns[i] = pattern_of(t, 16 << i % 4, i); /* sizes that leave no slack */
    xs[i] = upload(s, patterns[i]);
  }
  for (int i = 0; i < COUNT; i += 2) {
    expect(s, xs[i], patterns[i], 1, "a tensor among others");
    pdv_scope_drop(s, xs[i]);
    patterns[i] = pattern_of(t, patterns[i].count, COUNT + i);
    xs[i] = upload(s, patterns[i]);
  }
  for (int i = 0; i < COUNT; i++) expect(s, xs[i], patterns[i], 1, "a tensor among others");
}

static void reuse(pdv_scope *s, const trial *t) {
  for (int i = 0; i < 8; i++) {
    pdv_scope_drop(s, upload_settled(s, pattern_of(t, USUAL_COUNT - i, i)));
    if (i % 2) pdv_context_clear_caches(t->context);
  }
}

const contract memory_contracts[] = {
    {"scalar", scalar, .suspect = ROUND_TRIP},
    {"empty", empty, .suspect = "a tensor with no elements has no address to use"},
    {"sizes", sizes, .suspect = ROUND_TRIP},
    {"large", large, .suspect = "`allocate` or `copy` has a limit on sizes"},
    {"every-dtype", every_dtype, .suspect = "`copy` takes the bytes for elements of some dtype"},
    {"neighbours", neighbours,
     .suspect = "`allocate` gives blocks that overlap, or `copy` writes too much"},
    {"reuse", reuse, .suspect = "`free` or `free_after` frees the wrong block"},
    {0},
};
