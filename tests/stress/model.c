#include "stress/model.h"

#include <math.h>
#include <string.h>

uint64_t hash_value(const value *x, int replicas, int length) {
  uint64_t hash = 0;
  for (int r = 0; r < replicas; r++)
    for (int i = 0; i < length; i++) {
      float element = x->of[r][i] + 0.0F; /* which zero a maximum keeps is left open */
      uint32_t bits = 0;
      memcpy(&bits, &element, sizeof bits);
      hash = (hash ^ hash >> 29 ^ bits) * 0x100000001b3U;
    }
  return hash;
}

/* In the order that docs/collectives.md promises. */
static float tree_sum(const value *x, unsigned members, int i) {
  float terms[MOST_REPLICAS] = {0};
  int count = 0;
  for (int r = 0; r < MOST_REPLICAS; r++)
    if (members >> r & 1) terms[count++] = x->of[r][i];
  for (int gap = 1; gap < count; gap *= 2)
    for (int at = 0; at + gap < count; at += 2 * gap) terms[at] += terms[at + gap];
  return terms[0];
}

static float largest(const value *x, int replicas, int i) {
  float most = x->of[0][i];
  for (int r = 1; r < replicas; r++) most = fmaxf(most, x->of[r][i]);
  return most;
}

static float clamp(float x) { return fminf(fmaxf(x, -CLAMP), CLAMP); }

static float element(const model *self, const program *plan, const step *at, int r, int i) {
  const value *a = &self->registers[at->a];
  const value *b = &self->registers[at->b];
  float x = a->of[r][i];
  float y = b->of[r][i];
  float held = self->variables[at->variable].of[r][i];
  int replicas = plan->replicas;
  unsigned all = (1U << replicas) - 1;
  switch (at->kind) {
  case FRESH: return fresh_element(at, i) + (float)r;
  case ADD: return x + y;
  case SUBTRACT: return x - y;
  case SCALE: return x * at->number;
  case READ: return held;
  case ADD_VARIABLE: return x + held;
  case ASSIGN: return clamp(x);
  case ASSIGN_ADD: return held + clamp(x);
  case GROUPED_MAX: return largest(a, replicas, i) - largest(b, replicas, i);
  case BROADCAST: return a->of[at->replica][i];
  case CALL:
  case NAMED_SUMS: return tree_sum(a, all, i) - tree_sum(b, all, i);
  case BRANCH: return r < at->replica ? -x : x + x;
  case LOOP: return ldexpf(x, -r);
  case GRADIENT: return y * (float)replicas;
  case RING: return a->of[(r + replicas - 1) % replicas][i];
  case SUBSET_SUM: return plan->members >> r & 1 ? tree_sum(a, plan->members, i) : x;
  default: return tree_sum(a, all, i);
  }
}

void model_run(model *self, const program *plan) {
  for (int v = 0; v < VARIABLES; v++)
    self->history[v][0] = hash_value(&self->variables[v], plan->replicas, plan->length);
  for (int done = 0; done < plan->step_count; done++) {
    const step *at = &plan->steps[done];
    for (int r = 0; r < plan->replicas; r++)
      for (int i = 0; i < plan->length; i++) self->scratch.of[r][i] = element(self, plan, at, r, i);

    bool is_write = at->kind == ASSIGN || at->kind == ASSIGN_ADD;
    value *to = is_write ? &self->variables[at->variable] : &self->registers[at->to];
    for (int r = 0; r < plan->replicas; r++)
      memcpy(to->of[r], self->scratch.of[r], plan->length * sizeof(float));
    for (int v = 0; v < VARIABLES; v++) self->history[v][done + 1] = self->history[v][done];
    if (is_write)
      self->history[at->variable][done + 1] = hash_value(to, plan->replicas, plan->length);
  }
}
