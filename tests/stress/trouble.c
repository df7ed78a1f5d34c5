#include "stress/trouble.h"

#include "support/probe_ops.h"

const char *trouble_name(trouble_kind kind) {
  static const char *const names[TROUBLE_KINDS] = {"no trouble",
                                                   "a failing op",
                                                   "an op blocked until a deadline",
                                                   "an op blocked until a cancellation",
                                                   "an injected fault",
                                                   "an injected delay",
                                                   "a deadline",
                                                   "a cancelled scope",
                                                   "a cancelled executor",
                                                   "a removed group",
                                                   "a removed device"};
  return names[kind];
}

static bool is_possible(const trouble *self) {
  switch (self->kind) {
  case FAULT:
  case DELAY: return self->layout->faults;
  case CANCEL_EXECUTOR: return self->executor;
  /* On a shared device, its id could go to another caller's group while the program still runs. */
  case REMOVE_GROUP: return self->group && self->layout->has_own_groups;
  case REMOVE_DEVICE: return self->layout->made_count;
  default: return true;
  }
}

void draw_trouble(trouble *self, const program *plan, uint64_t *random) {
  self->kind = draw(random, 2) ? NO_TROUBLE : (trouble_kind)draw(random, TROUBLE_KINDS);
  if (!is_possible(self)) self->kind = NO_TROUBLE;
  self->step = REGISTERS + draw(random, plan->step_count - REGISTERS);
  self->replica = draw(random, plan->replicas);
  self->seconds = 1e-6 * draw(random, 4 << draw(random, 10));
  self->site = (pdv_fault_site)draw(random, PDV_FAULT_ALLOCATION + 1);
  self->nth = 1 + draw(random, self->site == PDV_FAULT_COPY ? 2 : 2 * plan->step_count);
}

static bool has_thread(const trouble *self) {
  return self->kind == BLOCKED_UNTIL_CANCELLED || self->kind >= CANCEL;
}

static void *strike_later(void *arg) {
  trouble *self = arg;
  nap(self->seconds);
  switch (self->kind) {
  case CANCEL_EXECUTOR: pdv_executor_cancel(self->executor); break;
  case REMOVE_GROUP: self->error = pdv_group_remove(self->layout->top, self->group); break;
  case REMOVE_DEVICE: self->error = pdv_device_remove(self->layout->top); break;
  default: pdv_scope_cancel(self->scope);
  }
  return NULL;
}

pdv_error *begin_trouble(trouble *self, pdv_scope *scope) {
  self->scope = scope;
  if (self->kind == DEADLINE || self->kind == BLOCKED_UNTIL_DEADLINE)
    pdv_scope_set_deadline(scope, self->seconds);
  if (has_thread(self) && pthread_create(&self->thread, NULL, strike_later, self))
    return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "cannot start a thread");
  if (self->kind != FAULT && self->kind != DELAY) return NULL;
  pdv_fault fault = {.size = sizeof fault,
                     .site = self->site,
                     .nth = self->nth,
                     .replicas = REPLICA(self->replica)};
  if (self->kind == FAULT) {
    fault.code = PDV_DATA_LOSS;
  } else {
    fault.action = PDV_FAULT_DELAY;
    fault.seconds = self->seconds + 1e-6;
  }
  return pdv_fault_add(self->layout->faults, &fault);
}

pdv_error *end_trouble(trouble *self) {
  if (has_thread(self)) pthread_join(self->thread, NULL);
  if (self->layout->faults) pdv_fault_clear(self->layout->faults);
  return self->error;
}

bool is_at_a_step(const trouble *self) {
  return self->kind >= FAILING_OP && self->kind <= BLOCKED_UNTIL_CANCELLED;
}

void perform(pdv_scope *s, const program *plan, const trouble *self, operands *on) {
  for (int i = 0; i < plan->step_count; i++) {
    if (is_at_a_step(self) && i == self->step) {
      pdv_tensor *x = on->registers[plan->steps[i].a];
      /* A stateful op takes the result, or a function would prune it. */
      count_calls(s, (self->kind == FAILING_OP ? fail_on : block_on)(s, x, REPLICA(self->replica)));
    }
    perform_step(s, plan, &plan->steps[i], on);
  }
}

bool is_fair_outcome(const trouble *self, const pdv_error *outcome) {
  pdv_code code = pdv_error_code(outcome);
  if (!outcome) return !is_at_a_step(self);
  /* Any caller that gives up on a slow replica makes a shared device refuse ops for a while. */
  if (code == PDV_UNAVAILABLE) return true;
  switch (self->kind) {
  case FAILING_OP:
  case FAULT: return code == PDV_DATA_LOSS && pdv_error_replica(outcome) == self->replica;
  case BLOCKED_UNTIL_DEADLINE:
  case DEADLINE: return code == PDV_DEADLINE_EXCEEDED;
  case BLOCKED_UNTIL_CANCELLED:
  case CANCEL:
  case CANCEL_EXECUTOR: return code == PDV_CANCELLED;
  case REMOVE_GROUP: return code == PDV_INVALID_ARGUMENT || code == PDV_FAILED_PRECONDITION;
  case REMOVE_DEVICE: return code == PDV_FAILED_PRECONDITION;
  default: return false;
  }
}

int most_steps_done(const trouble *self, const program *plan) {
  return is_at_a_step(self) ? self->step : plan->step_count;
}
