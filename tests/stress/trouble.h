/* What goes wrong while a program runs, and which errors may come of it. */
#ifndef TESTS_STRESS_TROUBLE_H
#define TESTS_STRESS_TROUBLE_H

#include <pardev/pardev.h>
#include <pardev/test_devices.h>
#include <pthread.h>

#include "stress/layout.h"
#include "stress/perform.h"

typedef enum trouble_kind {
  NO_TROUBLE,
  /* At a step, on one replica. */
  FAILING_OP,
  BLOCKED_UNTIL_DEADLINE,
  BLOCKED_UNTIL_CANCELLED,
  /* From the fault device. */
  FAULT,
  DELAY,
  /* At a moment, which may come too late to matter. */
  DEADLINE,
  CANCEL,
  CANCEL_EXECUTOR,
  REMOVE_GROUP,
  REMOVE_DEVICE,
  TROUBLE_KINDS
} trouble_kind;

typedef struct trouble {
  trouble_kind kind;
  int step, replica;
  double seconds;
  pdv_fault_site site;
  int nth;

  /* What it acts on. It is drawn only if that is there. */
  const layout *layout;
  pdv_executor *executor;
  int group;

  pdv_scope *scope;
  pthread_t thread;
  pdv_error *error; /* the thread's */
} trouble;

/* Needs the three fields that say what it may act on. */
void draw_trouble(trouble *self, const program *plan, uint64_t *random);

/* Around the run of a program in, or limited by, `scope`. Their own errors are the test's. */
pdv_error *begin_trouble(trouble *self, pdv_scope *scope);
pdv_error *end_trouble(trouble *self);

/* The whole program, with any trouble at its steps. */
void perform(pdv_scope *s, const program *plan, const trouble *self, operands *on);

bool is_at_a_step(const trouble *self);
bool is_fair_outcome(const trouble *self, const pdv_error *outcome);

/* How many steps may have written variables, after a failure. */
int most_steps_done(const trouble *self, const program *plan);

const char *trouble_name(trouble_kind kind);

#endif
