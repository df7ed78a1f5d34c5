/* Variables change in place, and what was read from them does not. */
#include "contract.h"

#define COPY_ON_WRITE "`copy` within the device is out of order with the kernels of its queue"

static void assign_and_read(pdv_scope *s, const trial *t) {
  pattern first = pattern_of(t, USUAL_COUNT, 0);
  pattern second = pattern_of(t, USUAL_COUNT, 1);
  pdv_tensor *variable = pdv_variable(s, late(s, t, upload(s, first)));
  pdv_tensor *before = pdv_read(s, variable);
  pdv_assign(s, variable, late(s, t, upload(s, second)));
  expect(s, pdv_read(s, variable), second, 1, "the new value");
  expect(s, before, first, 1, "the old value");
}

static void many_updates(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *x = upload(s, p);
  pdv_tensor *variable = pdv_variable(s, x);
  for (int i = 0; i < 32; i++) pdv_assign_add(s, variable, x);
  expect(s, variable, p, 33, "the variable");
  expect(s, x, p, 1, "its initial value");
}

static void snapshots(pdv_scope *s, const trial *t) {
  enum { COUNT = 4 };
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *x = late(s, t, upload(s, p));
  pdv_tensor *variable = pdv_variable(s, x);
  pdv_tensor *values[COUNT];
  for (int i = 0; i < COUNT; i++) {
    values[i] = pdv_read(s, variable);
    pdv_assign_add(s, variable, x);
  }
  for (int i = COUNT - 1; i >= 0; i--)
    expect(s, values[i], p, i + 1, "a value read between updates");
}

static void added_to_itself(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *variable = pdv_variable(s, upload(s, p));
  for (int i = 0; i < 3; i++) pdv_assign_add(s, variable, variable);
  expect(s, variable, p, 8, "the variable");
}

const contract variable_contracts[] = {
    {"assign-and-read", assign_and_read, .suspect = COPY_ON_WRITE, .ops = "variable read assign"},
    {"many-updates", many_updates, .suspect = "`assign_add` kernels of one queue overlap"},
    {"snapshots", snapshots, .suspect = COPY_ON_WRITE},
    {"added-to-itself", added_to_itself,
     .suspect = "`assign_add` cannot take its variable as `delta`"},
    {0},
};
