/* Running trials on a parallel device. The checks are for the main thread. */
#ifndef TESTS_COLLECTIVE_TRIALS_H
#define TESTS_COLLECTIVE_TRIALS_H

#include "collective/forms.h"

/* The trial that is being checked, and two bodies that make its call. */
extern trial current;
void in_every_form(pdv_scope *s, int r);
void in_one_form(pdv_scope *s, int r);

/* `t` has yet to be filled. */
void check_trial(pdv_device *device, driver_fn *drive, replica_body *body, trial t);

/* Each draws that many trials. */
void check_seeds(pdv_device *device, driver_fn *drive, replica_body *body, int count);
void check_op_by_op(pdv_scope *s, int count);

/* In a callback, on attached threads, and op by op in both modes. */
void check_all_ways(pdv_device *device);

#endif
