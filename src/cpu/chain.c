/* The kernel of `chain`. Each chunk passes through the formulas' own loops while it is in the
 * cache.
 *
 * An input repeats with a period, its count. The inputs have the result's last axes, so each period
 * divides every longer one. */
#include "ops/chain.h"

#include <string.h>

#include "cpu/elements.h"
#include "cpu/kernels.h"

/* A short period is laid out once for all chunks, which would otherwise be as short. */
static bool is_tiled(const pdv_array *input, const pdv_array *out) {
  return input->count <= PDVI_CHUNK && input->count < out->count;
}

/* The longest chunk that holds whole periods of every tiled input. */
static int64_t longest_chunk(const pdv_call *call) {
  const pdv_array *out = pdv_call_output(call, 0);
  int64_t period = 1;
  for (int i = 0; i < pdv_call_input_count(call); i++) {
    const pdv_array *input = pdv_call_input(call, i);
    if (is_tiled(input, out) && input->count > period) period = input->count;
  }
  return pdvi_lesser(PDVI_CHUNK / period * period, out->count);
}

static void *tile(int64_t count, size_t size, void *out, const pdv_array *input) {
  memcpy(out, input->data, input->count * size);
  for (int64_t done = input->count; done < count; done *= 2)
    memcpy(pdvi_element(out, done, size), out, pdvi_lesser(done, count - done) * size);
  return out;
}

/* Only the last link writes to `out`, which may be the memory of an input. */
static void run_links(const pdvi_loops *loops, const pdvi_chain *chain, int64_t count, void *out,
                      const void *const *inputs) {
  pdvi_chunk buffer;
  const void *value = inputs[0];
  for (int i = 0; i < chain->length; i++) {
    const pdvi_chain_link *link = &chain->links[i];
    void *result = i == chain->length - 1 ? out : &buffer;
    loops->map[link->formula](count, result,
                              link->side == PDVI_CHAIN_RIGHT ? inputs[link->input] : value,
                              link->side == PDVI_CHAIN_LEFT ? inputs[link->input] : value);
    value = result;
  }
}

pdv_error *pdvi_cpu_chain(pdv_call *call) {
  const pdv_array *out = pdv_call_output(call, 0);
  if (out->count == 0) return NULL;
  const pdvi_loops *loops = pdvi_loops_for(out->dtype);
  const pdvi_chain chain = pdvi_chain_of(call);
  const int64_t longest = longest_chunk(call);
  const int input_count = pdv_call_input_count(call);
  pdvi_chunk tiles[PDVI_CHAIN_LINKS + 1];
  const void *chunks[PDVI_CHAIN_LINKS + 1] = {0};
  const pdv_array *untiled[PDVI_CHAIN_LINKS + 1] = {0};
  for (int i = 0; i < input_count; i++) {
    const pdv_array *input = pdv_call_input(call, i);
    if (is_tiled(input, out))
      chunks[i] = tile(longest, loops->size, &tiles[i], input);
    else
      untiled[i] = input;
  }

  for (int64_t done = 0, length; done < out->count; done += length) {
    length = longest;
    for (int i = 0; i < input_count; i++) {
      if (!untiled[i]) continue;
      int64_t period = untiled[i]->count;
      int64_t at = done < period ? done : done % period;
      chunks[i] = pdvi_element(untiled[i]->data, at, loops->size);
      length = pdvi_lesser(length, period - at);
    }
    length = pdvi_lesser(length, out->count - done);
    run_links(loops, &chain, length, pdvi_element(out->data, done, loops->size), chunks);
  }
  return NULL;
}
