/* A random program: steps on a few registers and variables, each a vector on every replica. */
#ifndef TESTS_STRESS_PROGRAM_H
#define TESTS_STRESS_PROGRAM_H

#include <stdbool.h>
#include <stdint.h>

enum { REGISTERS = 3, VARIABLES = 2, MOST_STEPS = 24, MOST_REPLICAS = 8, LONGEST_VECTOR = 4100 };

/* What is written to a variable is clamped, or values would soon all be NaN and hide any mistake.
 */
enum { CLAMP = 64 };

/* model.c says what each computes. */
typedef enum step_kind {
  FRESH,
  ADD,
  SUBTRACT,
  SCALE,
  READ,
  ADD_VARIABLE,
  ASSIGN,
  ASSIGN_ADD,
  SUM,
  GROUPED_MAX,
  BROADCAST,
  SCATTER_AND_GATHER,
  CALL,
  BRANCH,
  LOOP,
  GRADIENT,
  KINDS_FOR_ANY_SCOPE,
  RING = KINDS_FOR_ANY_SCOPE,
  NAMED_SUMS,
  BUFFER_SUM,
  SUBSET_SUM,
  STEP_KINDS
} step_kind;

typedef struct step {
  step_kind kind;
  int to, a, b; /* registers */
  int variable;
  int replica;
  float number;
} step;

typedef struct program {
  int replicas;
  int length;       /* of each vector */
  unsigned members; /* bit r: replica r takes part in SUBSET_SUM */
  int step_count;
  step steps[MOST_STEPS];
} program;

/* A number below `bound`, which advances `random`. */
int draw(uint64_t *random, int bound);

/* Fills in the steps, from the first `kinds` kinds. The first ones set every register. */
void draw_steps(program *self, uint64_t *random, int kinds);

/* Element `index` of a FRESH vector, before its replica's number is added. */
float fresh_element(const step *fresh, int index);

/* Each once, however many replicas run it. */
int count_ops(const program *self);

void print_program(const program *self);

#endif
