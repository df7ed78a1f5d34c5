/* The names of results. The list is made from cuda.h by list-header. */
#include "base.h"

static const struct result {
  CUresult code;
  const char *name, *text;
} results[] = {
#define SIM_RESULT(code, text) {code, #code, text},
#define SIM_FUNCTION(name)
#include "header_list.h"
};

static const struct result *find(CUresult code) {
  for (size_t i = 0; i < sizeof results / sizeof *results; i++) {
    if (results[i].code == code) return &results[i];
  }
  return NULL;
}

CUresult cuGetErrorName(CUresult code, const char **out_name) {
  const struct result *result = find(code);
  *out_name = result ? result->name : NULL;
  return result ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char **out_text) {
  const struct result *result = find(code);
  *out_text = result ? result->text : NULL;
  return result ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
