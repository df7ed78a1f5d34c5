/* Every op's rows and tolerance. Rows go from plain to hard. The long ones, and those that vary
 * only the layout, are for one dtype of each kind, to keep a run short. */
#include "op_check.h"

#define FLOATS PDV_FLOAT_DTYPES
#define INTEGERS PDV_INTEGER_DTYPES
#define NUMBERS PDV_NUMBER_DTYPES
#define F32 PDV_DTYPE_BIT(PDV_FLOAT32)
#define SOME (F32 | PDV_DTYPE_BIT(PDV_FLOAT16) | PDV_DTYPE_BIT(PDV_INT64))
#define ALL 0

static const op_row unary[] = {
    {"[37]", NULL, ALL},
    {"[]", NULL, SOME},
    {"[1031]", NULL, SOME},
    {"[2,3,5]", NULL, SOME},
    {"[3,0]", NULL, SOME},
    {"edge[8]", NULL, ALL},
    {0},
};

/* For formulas whose limits are not all defined. */
static const op_row finite_unary[] = {
    {"[37]", NULL, ALL},   {"[]", NULL, SOME},      {"[1031]", NULL, SOME},
    {"[3,0]", NULL, SOME}, {"wide[37]", NULL, ALL}, {0},
};

static const op_row binary[] = {
    {"[37] [37]", NULL, ALL},
    {"[] []", NULL, SOME},
    {"[1031] [1031]", NULL, SOME},
    {"[3,5] []", NULL, SOME},
    {"[] [3,5]", NULL, SOME},
    {"[3,5] [5]", NULL, SOME},
    {"[3,1] [1,5]", NULL, SOME},
    {"[2,1,3,1] [4,1,5]", NULL, ALL},
    {"[2,1,2,1,2,1,2,3] [2,2,1,2,2,1,1]", NULL, F32},
    {"[0,5] [5]", NULL, SOME},
    {"edge[8,1] edge[8]", NULL, ALL},
    {0},
};

/* For integers the last row is bad data. */
static const op_row quotients[] = {
    {"[37] positive[37]", NULL, ALL},      {"[1031] positive[]", NULL, SOME},
    {"[2,1,3] positive[4,1]", NULL, SOME}, {"[0] []", NULL, SOME},
    {"edge[8,1] edge[8]", NULL, ALL},      {0},
};

static const op_row powers[] = {
    {"positive[37] [37]", NULL, FLOATS},
    {"[37] positive[37]", NULL, INTEGERS},
    {"positive[2,1,3] positive[4,1]", NULL, SOME},
    {"[0] []", NULL, SOME},
    {"edge[7,1] edge[7]", NULL, FLOATS},
    {"positive[4] edge[4]", NULL, PDV_SIGNED_DTYPES},
    {0},
};

static const op_row finite_gradients[] = {
    {"[37] [37]", NULL, ALL},
    {"[] []", NULL, SOME},
    {"[1031] [1031]", NULL, SOME},
    {"[0] [0]", NULL, SOME},
    {0},
};

static const op_row gradients[] = {
    {"[37] [37]", NULL, ALL},
    {"[1031] [1031]", NULL, SOME},
    {"[0] [0]", NULL, SOME},
    {"edge[8,1] edge[8]", NULL, ALL},
    {0},
};

/* relu((x + a) * b), and a - (-x) squared. */
static const op_row chains[] = {
    {"[3,37] [37] []", "'formulas': [9, 11, 7], 'sides': [1, 1, 0]", ALL},
    {"[1031] [1031]", "'formulas': [0, 11, 10], 'sides': [0, 0, 2]", ALL},
    {"[0] []", "'formulas': [9], 'sides': [1]", ALL},
    {0},
};

static const op_row choices[] = {
    {"flags[37] [37] [37]", NULL, ALL},
    {"flags[3,1] [5] []", NULL, ALL},
    {"flags[0] [] []", NULL, SOME},
    {"flags[4,8] edge[8] []", NULL, ALL},
    {0},
};

static const op_row casts[] = {
    {"[37]", "'dtype': 'float32'", ALL},    {"[1031]", "'dtype': 'int64'", SOME},
    {"[37]", "'dtype': 'bfloat16'", ALL},   {"[0]", "'dtype': 'float64'", SOME},
    {"[3,5] flags[2]", NULL, SOME},         {"edge[8]", "'dtype': 'float64'", ALL},
    {"edge[8]", "'dtype': 'float16'", ALL}, {"edge[8]", "'dtype': 'int32'", ALL},
    {"edge[8]", "'dtype': 'int8'", ALL},    {"edge[8]", "'dtype': 'uint8'", ALL},
    {"edge[8]", "'dtype': 'bool'", ALL},    {0},
};

static const op_row fills[] = {
    {"", "'shape': [37], 'value': 1", ALL},
    {"", "'shape': [], 'value': 100", NUMBERS},
    {"", "'shape': [1031, 3], 'value': -0.1", FLOATS},
    {"[2,3]", "'value': 0", ALL},
    {"", "'shape': [3, 0], 'value': 1", SOME},
    {"", "'shape': [3], 'value': -0.0", FLOATS},
    {"", "'shape': [3], 'value': '-inf'", FLOATS},
    {"", "'shape': [3], 'value': 'nan'", FLOATS},
    {0},
};

static const op_row ranges[] = {
    {"", "'stop': 37", NUMBERS},
    {"", "'start': 100, 'stop': 3, 'step': -7", NUMBERS},
    {"", "'start': -1, 'stop': 102.05, 'step': 0.1", FLOATS},
    {"", "'start': 5, 'stop': 5", SOME},
    {0},
};

static const op_row draws[] = {
    {"number0[]", "'shape': [37]", FLOATS},
    {"number4294967299[]", "'shape': [3, 343], 'seed': 123456789012345", FLOATS},
    {"number1[] flags[2,3]", "'seed': 5, 'per_replica': true", FLOATS},
    {"number0[]", "'shape': [0]", F32},
    {0},
};

static const op_row sizes[] = {
    {"[3,5]", NULL, ALL},
    {"[3,5]", "'axis': -1", SOME},
    {"[]", NULL, SOME},
    {"[3,0]", NULL, SOME},
    {0},
};

static const op_row no_inputs[] = {{"", NULL, ALL}, {0}};

static const op_row reductions[] = {
    {"[37]", NULL, ALL},
    {"[]", NULL, SOME},
    {"[1031]", NULL, SOME},
    {"[3,5]", "'axes': [1]", SOME},
    {"[3,5]", "'axes': [0], 'keepdims': true", ALL},
    {"[2,3,5]", "'axes': [-2]", SOME},
    {"[2,3,4,5]", "'axes': [0, 2]", SOME},
    {"[2,3,4,5]", "'axes': [3, 1], 'keepdims': true", SOME},
    {"[3,5]", "'axes': []", SOME},
    {"[263,3]", "'axes': [0]", F32},
    {"[3,263]", "'axes': [1]", F32},
    {"[0,3]", "'axes': [1]", SOME},
    {"[3,0]", "'axes': [1]", SOME},
    {"edge[8,3]", "'axes': [1]", ALL},
    {0},
};

static const op_row positions[] = {
    {"[37]", NULL, ALL},
    {"[1031]", NULL, SOME},
    {"[3,5]", NULL, SOME},
    {"[2,7,5]", "'axis': 1", ALL},
    {"[3,263]", "'axis': -1, 'keepdims': true", SOME},
    {"[3,0]", "'axis': 1", SOME},
    {"edge[8,3]", "'axis': 1", ALL},
    {0},
};

static const op_row sums_to[] = {
    {"[37] []", NULL, ALL},      {"[3,5] [5]", NULL, ALL},    {"[2,3,5] flags[3,1]", NULL, SOME},
    {"[3,5] [3,5]", NULL, SOME}, {"[0,5] [1,5]", NULL, SOME}, {0},
};

static const op_row products[] = {
    {"[4,4] [4,4]", NULL, ALL},
    {"[3,5] [5,7]", NULL, SOME},
    {"[5,3] [5,7]", "'transpose_a': true", SOME},
    {"[3,5] [7,5]", "'transpose_b': true", SOME},
    {"[5,3] [7,5]", "'transpose_a': true, 'transpose_b': true", ALL},
    {"[33,67] [67,17]", NULL, SOME},
    {"[5] [5]", NULL, SOME},
    {"[5] [2,5,3]", NULL, SOME},
    {"[2,3,5] [5]", NULL, SOME},
    {"[2,3,5] [2,5,7]", NULL, SOME},
    {"[2,3,5] [5,7]", NULL, SOME},
    {"[2,1,5,3] [3,5,7]", "'transpose_a': true", ALL},
    {"[0,5] [5,3]", NULL, SOME},
    {"[3,0] [0,5]", NULL, SOME},
    {"edge[8,1] positive[1,3]", NULL, ALL},
    {0},
};

static const op_row reshapes[] = {
    {"[2,3,5]", "'shape': [5, -1]", ALL},
    {"[6] flags[2,3]", NULL, SOME},
    {"[1]", "'shape': []", SOME},
    {"[0,3]", "'shape': [3, 0]", SOME},
    {0},
};

static const op_row broadcasts[] = {
    {"[]", "'shape': [37]", ALL},   {"[3,1]", "'shape': [2, 3, 5]", ALL},
    {"[5] flags[3,5]", NULL, SOME}, {"[3]", "'shape': [1, 3]", SOME},
    {"[1]", "'shape': [0]", SOME},  {0},
};

static const op_row transposes[] = {
    {"[37]", NULL, SOME},
    {"[]", NULL, SOME},
    {"[4,4]", NULL, SOME},
    {"[3,5]", NULL, ALL},
    {"[33,67]", NULL, SOME},
    {"[2,3,5]", "'perm': [1, 2, 0]", ALL},
    {"[2,3,5]", "'perm': [1, 0, 2]", SOME},
    {"[2,3,5]", "'perm': [0, 1, 2]", SOME},
    {"[2,1,3,2,1,2,2,3]", "'perm': [7, 0, 5, 2, 1, 6, 4, 3]", F32},
    {"[3,0]", NULL, SOME},
    {"edge[2,4]", NULL, ALL},
    {0},
};

static const op_row slices[] = {
    {"[37]", "'starts': [3], 'ends': [-5]", ALL},
    {"[5,7]", "'starts': [1, 2], 'ends': [4, 100]", SOME},
    {"[3,5,7]", "'starts': [-1, 0], 'ends': [-100, 3], 'axes': [-1, 0], 'steps': [-3, 2]", ALL},
    {"[5,7]", "'starts': [3], 'ends': [3]", SOME},
    {0},
};

static const op_row joins[] = {
    {"[37] [5]", NULL, ALL},
    {"[2,3,5] [2,1,5] [2,4,5]", "'axis': 1", ALL},
    {"[3,0] [3,5]", "'axis': -1", SOME},
    {"[3,5]", NULL, SOME},
    {0},
};

static const op_row gathers[] = {
    {"[37] index37[11]", NULL, ALL},           {"[5,3] label5[]", NULL, SOME},
    {"[2,5,3] index5[4,2]", "'axis': 1", ALL}, {"[5,3] index5[0]", NULL, SOME},
    {"[5,3] number5[2]", NULL, SOME},          {0},
};

static const op_row scatters[] = {
    {"[5] index5[37] [37]", NULL, ALL},
    {"[2,5,3] label5[4,2] [2,4,2,3]", "'axis': 1", ALL},
    {"[5,3] index5[0] [0,3]", NULL, SOME},
    {"[5] number-6[2] [2]", NULL, SOME},
    {0},
};

static const op_row softmaxes[] = {
    {"[37]", NULL, ALL},
    {"[3,263]", NULL, SOME},
    {"[2,7,5]", "'axis': 1", ALL},
    {"wide[5,7]", NULL, ALL},
    {"[0,5]", NULL, SOME},
    {"edge[4,2]", NULL, ALL},
    {0},
};

static const op_row norms[] = {
    {"[37] [37] [37]", NULL, ALL},
    {"[3,263] [263] [263]", NULL, SOME},
    {"[2,3,5] [5] [5]", "'epsilon': 0.5", ALL},
    {"[0,5] [5] [5]", NULL, SOME},
    {0},
};

static const op_row losses[] = {
    {"[7,10] label10[7]", NULL, ALL},   {"[2,3,263] label263[2,3]", NULL, SOME},
    {"wide[5,7] label7[5]", NULL, ALL}, {"[0,5] label5[0]", NULL, SOME},
    {"[3,5] number5[3]", NULL, SOME},   {0},
};

static const op_row loss_gradients[] = {
    {"[7,10] label10[7] []", NULL, ALL},
    {"[2,3,263] label263[2,3] [2,3]", NULL, SOME},
    {"[0,5] label5[0] []", NULL, SOME},
    {"[3,5] number-1[3] []", NULL, SOME},
    {0},
};

static const op_row updates[] = {
    {"[37] [37]", NULL, ALL},    {"[] []", NULL, SOME},          {"[1031] [1031]", NULL, SOME},
    {"[3,0] [3,0]", NULL, SOME}, {"edge[8] edge[8]", NULL, ALL}, {0},
};

static const op_row descents[] = {
    {"[37] [37] rate[]", NULL, ALL},
    {"[3,343] [3,343] positive[]", NULL, ALL},
    {"[0] [0] rate[]", NULL, SOME},
    {0},
};

static const op_row adam_steps[] = {
    {"[37] [37] positive[37] [37] rate[] number1[]", NULL, ALL},
    {"[1031] [1031] positive[1031] [1031] rate[] number7[]",
     "'beta1': 0.5, 'beta2': 0.75, 'epsilon': 0.25", ALL},
    {"[0] [0] [0] [0] rate[] number1[]", NULL, SOME},
    {0},
};

static const op_row assertions[] = {
    {"true[1031]", NULL, ALL}, {"true[0]", NULL, ALL}, {"flags[1031]", NULL, ALL}, {0}};

/* Slack for one function of the maths library, for a few in a row, and for a sum of up to a
 * thousand terms in any order. The first is OpenCL's bound for `pow` and `erf`. */
enum { EXACT = 0, FUNCTION = 16, FORMULA = 256, LONG_SUM = 1024 };

const op_check op_checks[] = {
    {"full", reference_full, fills, EXACT, IN_CORE | SIGNED_ZEROS | MAKES_DTYPE},
    {"arange", reference_arange, ranges, EXACT, MAKES_DTYPE},
    {"random_uniform", reference_random, draws, EXACT, MAKES_DTYPE | FIRST_INPUT_DIFFERS},
    {"random_normal", reference_random, draws, FUNCTION, MAKES_DTYPE | FIRST_INPUT_DIFFERS},
    {"size", reference_size, sizes, EXACT, 0},
    {"replica_id", reference_replica_id, no_inputs, EXACT, INT64_ALONE},
    {"replica_count", reference_replica_count, no_inputs, EXACT, INT64_ALONE},
    {"local_replica_id", reference_replica_id, no_inputs, EXACT, INT64_ALONE},
    {"local_replica_count", reference_replica_count, no_inputs, EXACT, INT64_ALONE},
    {"identity", reference_identity, unary, EXACT, IN_CORE | SIGNED_ZEROS},
    {"stop_gradient", reference_identity, unary, EXACT, SIGNED_ZEROS},
    {"cast", reference_cast, casts, EXACT, SIGNED_ZEROS},
    {"where", reference_where, choices, EXACT, SIGNED_ZEROS},
    {"neg", reference_formula, unary, EXACT, IN_CORE | SIGNED_ZEROS},
    {"abs", reference_formula, unary, EXACT, SIGNED_ZEROS},
    {"exp", reference_formula, unary, FUNCTION, 0},
    {"log", reference_formula, unary, FUNCTION, 0},
    {"sqrt", reference_formula, unary, FUNCTION, SIGNED_ZEROS},
    {"tanh", reference_formula, unary, FUNCTION, 0},
    {"sigmoid", reference_formula, unary, FUNCTION, 0},
    {"relu", reference_formula, unary, EXACT, IN_CORE},
    {"gelu", reference_formula, finite_unary, FUNCTION, 0},
    {"add", reference_formula, binary, EXACT, IN_CORE | SIGNED_ZEROS},
    {"sub", reference_formula, binary, EXACT, IN_CORE | SIGNED_ZEROS},
    {"mul", reference_formula, binary, EXACT, IN_CORE | SIGNED_ZEROS},
    {"div", reference_formula, quotients, FUNCTION, SIGNED_ZEROS},
    {"pow", reference_formula, powers, FUNCTION, 0},
    {"maximum", reference_formula, binary, EXACT, 0},
    {"minimum", reference_formula, binary, EXACT, 0},
    {"equal", reference_formula, binary, EXACT, 0},
    {"less", reference_formula, binary, EXACT, 0},
    {"greater", reference_formula, binary, EXACT, 0},
    {"relu_grad", reference_formula, gradients, EXACT, 0},
    {"gelu_grad", reference_formula, finite_gradients, FUNCTION, 0},
    {"chain", reference_chain, chains, EXACT, 0},
    {"sum", reference_reduce, reductions, LONG_SUM, IN_CORE},
    {"mean", reference_reduce, reductions, FUNCTION, 0},
    {"max", reference_reduce, reductions, EXACT, 0},
    {"min", reference_reduce, reductions, EXACT, 0},
    {"argmax", reference_argmax, positions, EXACT, 0},
    {"sum_to", reference_sum_to, sums_to, FORMULA, 0},
    {"reshape", reference_reshape, reshapes, EXACT, 0},
    {"broadcast_to", reference_broadcast_to, broadcasts, EXACT, 0},
    {"transpose", reference_transpose, transposes, EXACT, IN_CORE | SIGNED_ZEROS},
    {"slice", reference_slice, slices, EXACT, 0},
    {"concat", reference_concat, joins, EXACT, 0},
    {"gather", reference_gather, gathers, EXACT, 0},
    {"scatter_add", reference_scatter_add, scatters, EXACT, 0},
    {"matmul", reference_matmul, products, FORMULA, IN_CORE},
    {"softmax", reference_softmax, softmaxes, FORMULA, 0},
    {"log_softmax", reference_softmax, softmaxes, FORMULA, 0},
    {"layer_norm", reference_layer_norm, norms, FORMULA, 0},
    {"cross_entropy", reference_cross_entropy, losses, FORMULA, 0},
    {"cross_entropy_grad", reference_cross_entropy_grad, loss_gradients, FORMULA, 0},
    {"assign_add", reference_assign_add, updates, EXACT, IN_CORE},
    {"apply_sgd", reference_sgd, descents, FUNCTION, 0},
    {"apply_adam", reference_adam, adam_steps, FORMULA, 0},
    {"assert", reference_assert, assertions, EXACT, 0},
};

const int op_check_count = sizeof op_checks / sizeof *op_checks;
