/* pardev ops */
#include "commands.h"
#include "json_output.h"
#include "support/check.h"
#include "support/devices.h"

static const char *attr_type_name(pdv_attr_type type) {
  switch (type) {
  case PDV_ATTR_INT: return "int";
  case PDV_ATTR_FLOAT: return "float";
  case PDV_ATTR_BOOL: return "bool";
  case PDV_ATTR_DTYPE: return "dtype";
  case PDV_ATTR_INTS: return "ints";
  case PDV_ATTR_TEXT: return "text";
  }
  return "unknown";
}

static int named_input_count(const pdv_op_def *op) {
  int count = 0;
  while (count < COUNT_OF(op->inputs) && op->inputs[count]) count++;
  return count;
}

static int max_inputs(const pdv_op_def *op) {
  return op->max_inputs > op->min_inputs ? op->max_inputs : op->min_inputs;
}

static json_t *op_json(const pdv_op_def *op) {
  json_t *inputs = json_array();
  for (int i = 0; i < named_input_count(op); i++) append_json(inputs, json_string(op->inputs[i]));

  json_t *attrs = json_array();
  for (int i = 0; i < op->attr_count; i++) {
    const pdv_attr_def *attr = &op->attrs[i];
    append_json(attrs, json_pack("{ss ss sb}", "name", attr->name, "type",
                                 attr_type_name(attr->type), "required", attr->required));
  }

  json_t *dtypes = json_array();
  for (pdv_dtype dtype = PDV_BOOL; pdv_dtype_size(dtype) > 0; dtype++) {
    if (!op->dtypes || op->dtypes & PDV_DTYPE_BIT(dtype)) {
      append_json(dtypes, json_string(pdv_dtype_name(dtype)));
    }
  }

  json_t *outputs =
      op->output_count == PDV_ANY_COUNT ? json_null() : json_integer(op->output_count);
  return json_pack("{ss ss? so si si so so so}", "name", op->name, "summary", op->summary, "inputs",
                   inputs, "min_inputs", op->min_inputs, "max_inputs", max_inputs(op), "outputs",
                   outputs, "attrs", attrs, "dtypes", dtypes);
}

/* As in "sum(x; axes?: ints, keepdims?: bool)", where "?" marks what may be left out. */
static void print_op(const pdv_op_def *op) {
  int input_count = named_input_count(op);
  printf("%s(", op->name);
  for (int i = 0; i < input_count; i++) {
    printf("%s%s%s", i > 0 ? ", " : "", op->inputs[i], i < op->min_inputs ? "" : "?");
  }
  if (max_inputs(op) > input_count) fputs("...", stdout);
  for (int i = 0; i < op->attr_count; i++) {
    const pdv_attr_def *attr = &op->attrs[i];
    if (i > 0 || input_count > 0) fputs(i > 0 ? ", " : "; ", stdout);
    printf("%s%s: %s", attr->name, attr->required ? "" : "?", attr_type_name(attr->type));
  }
  putchar(')');
  if (op->output_count == PDV_ANY_COUNT) fputs(" -> any number of outputs", stdout);
  if (op->output_count > 1) printf(" -> %d outputs", op->output_count);
  putchar('\n');
  if (op->summary && *op->summary) printf("    %s\n", op->summary);
}

int ops_command(int argc, char **argv) {
  bool json = false;
  flag_values plugins = {0};
  const flag flags[] = {
      plugin_flag(&plugins),
      {"--json", NULL, "print a JSON array", .on = &json},
      {0},
  };
  flags_parse_all(argc, argv, "pardev ops [FLAG...]", flags);

  pdv_context *context = create_context(0);
  load_plugins(context, &plugins);
  int count = pdv_op_count(context);
  if (json) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++) append_json(list, op_json(pdv_op_at(context, i)));
    print_json(list);
  } else {
    for (int i = 0; i < count; i++) print_op(pdv_op_at(context, i));
  }
  check(pdv_context_close(context));
  return EXIT_SUCCESS;
}
