#include "stress/program.h"

#include <stdio.h>

/* `ops` counts the calls that perform.c makes, and not the ops that run inside them. */
static const struct {
  const char *name;
  int ops;
} about[STEP_KINDS] = {[FRESH] = {"fresh", 4},
                       [ADD] = {"add", 1},
                       [SUBTRACT] = {"subtract", 1},
                       [SCALE] = {"scale", 2},
                       [READ] = {"read", 1},
                       [ADD_VARIABLE] = {"add_variable", 1},
                       [ASSIGN] = {"assign", 5},
                       [ASSIGN_ADD] = {"assign_add", 5},
                       [SUM] = {"sum", 1},
                       [GROUPED_MAX] = {"grouped_max", 2},
                       [BROADCAST] = {"broadcast", 1},
                       [SCATTER_AND_GATHER] = {"scatter_and_gather", 2},
                       [CALL] = {"call", 1},
                       [BRANCH] = {"branch", 5},
                       [LOOP] = {"loop", 3},
                       [GRADIENT] = {"gradient", 4},
                       [RING] = {"ring", 2},
                       [NAMED_SUMS] = {"named_sums", 3},
                       [BUFFER_SUM] = {"buffer_sum", 2},
                       [SUBSET_SUM] = {"subset_sum", 1}};

/* SplitMix64, so that neighbouring seeds have nothing in common. */
int draw(uint64_t *random, int bound) {
  uint64_t bits = *random += 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return (int)((bits ^ bits >> 31) % (uint64_t)bound);
}

void draw_steps(program *self, uint64_t *random, int kinds) {
  self->step_count = REGISTERS + 1 + draw(random, MOST_STEPS - REGISTERS);
  for (int i = 0; i < self->step_count; i++) {
    step *next = &self->steps[i];
    next->kind = i < REGISTERS ? FRESH : (step_kind)draw(random, kinds);
    next->to = i < REGISTERS ? i : draw(random, REGISTERS);
    next->a = draw(random, REGISTERS);
    next->b = draw(random, REGISTERS);
    next->variable = draw(random, VARIABLES);
    next->replica = draw(random, self->replicas);
    /* Sevenths round, so the order of a sum shows in its bits. */
    next->number = (float)(draw(random, 21) - 10) / 7;
  }
}

float fresh_element(const step *fresh, int index) {
  return fresh->number * (float)(index % 13 + 1);
}

int count_ops(const program *self) {
  int ops = 0;
  for (int i = 0; i < self->step_count; i++) ops += about[self->steps[i].kind].ops;
  return ops;
}

void print_program(const program *self) {
  fprintf(stderr, "%d replicas, %d elements, subset %#x\n", self->replicas, self->length,
          self->members);
  for (int i = 0; i < self->step_count; i++) {
    const step *at = &self->steps[i];
    fprintf(stderr, "%4d  r%d = %s(r%d, r%d, variable %d, replica %d, %g)\n", i, at->to,
            about[at->kind].name, at->a, at->b, at->variable, at->replica, at->number);
  }
}
