#include "collective/trials.h"

trial current;

void in_every_form(pdv_scope *s, int r) {
  for (form way = 0; way < FORMS; way++) require_trial(s, &current, r, way);
}

void in_one_form(pdv_scope *s, int r) { require_trial(s, &current, r, current.seed % FORMS); }

void check_trial(pdv_device *device, driver_fn *drive, replica_body *body, trial t) {
  current = t;
  fill_trial(&current);
  describe_trial(&current);
  EXPECT_OK(drive(device, body));
  free_trial(&current);
}

void check_seeds(pdv_device *device, driver_fn *drive, replica_body *body, int count) {
  int replicas = pdv_device_replica_count(device);
  for (int i = 0; i < count; i++)
    check_trial(device, drive, body, draw_trial(1000 * replicas + i, replicas, true));
}

void check_op_by_op(pdv_scope *s, int count) {
  for (int i = 0; i < count; i++) {
    trial t = draw_trial(500 + i, pdv_device_replica_count(pdv_scope_device(s)), false);
    fill_trial(&t);
    describe_trial(&t);
    require_trial_op_by_op(s, &t, i % 2 ? AS_OP : AS_GROUPED_OP);
    free_trial(&t);
    expect_no_complaint();
  }
}

void check_all_ways(pdv_device *device) {
  check_seeds(device, run_on, in_every_form, 12);
  check_seeds(device, attach_to, in_one_form, 10);
  check_op_by_op(sync_scope_on(device), 12);
  check_op_by_op(async_scope_on(device), 12);
}
