#include <pardev/drift.h>

#include "base/error.h"
#include "support/harness.h"
#include "support/shortage.h"

/* Takes `error`, which must be a finding that names the element, or a lack of memory. */
static pdv_error *expect_drift(pdv_error *error) {
  if (pdv_error_code(error) == PDV_RESOURCE_EXHAUSTED) return error;
  bool is_right =
      pdv_error_code(error) == PDV_DATA_LOSS && strstr(pdv_error_message(error), "[17]");
  if (!is_right) return error ? error : pdv_error_new(PDV_INTERNAL, "no drift was found");
  pdv_error_release(error);
  return NULL;
}

static pdv_error *corrupt_and_find(void) {
  pdv_device *faulty = NULL;
  pdv_device *recording = NULL;
  pdv_recording_options options = {.size = sizeof options, .keep_values = true};
  pdv_fault fault = {sizeof fault, PDV_FAULT_CORRUPT, .op = "variable", .replicas = 2,
                     .element = 17};
  pdv_error *error = pdv_fault_device_create(rig.parallel, &faulty);
  if (!error) error = pdv_recording_device_create(faulty, &options, &recording);
  if (!error) error = pdv_fault_add(faulty, &fault);
  if (!error) {
    pdv_scope *s = pdv_scope_open(recording);
    pdv_tensor *w = pdv_variable(s, long_vector(s, 1));
    pdv_assert_mirrored(s, &w, 1);
    error = expect_drift(pdv_scope_close(s));
  }
  if (!error) error = expect_drift(pdv_drift_among_replicas(recording, NULL));
  if (!error) error = pdv_drift_between_runs(recording, recording);
  if (recording) error = pdvi_error_first(error, pdv_device_remove(recording));
  return faulty ? pdvi_error_first(error, pdv_device_remove(faulty)) : error;
}

TEST(a_lack_of_memory_never_hides_a_drift_or_invents_one) {
  open_parallel(2);
  sweep(corrupt_and_find, NULL);
}
