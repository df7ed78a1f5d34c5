#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct sim_options sim_options;
static uint64_t random_state;

const char *sim_variable(const char *name) {
  const char *text = getenv(name);
  return text && *text ? text : NULL;
}

static uint64_t parse(const char *name, const char *text, uint64_t most, uint64_t fallback) {
  if (!text) return fallback;
  char *end;
  errno = 0;
  uint64_t value = strtoull(text, &end, 10);
  if (isdigit((unsigned char)*text) && !*end && errno == 0 && value <= most) return value;
  sim_finding("options", "%s needs a number up to %ju, not '%s'", name, (uintmax_t)most, text);
  return fallback;
}

static uint64_t number(const char *name, uint64_t most, uint64_t fallback) {
  return parse(name, sim_variable(name), most, fallback);
}

static sim_schedule read_schedule(void) {
  const char *text = sim_variable("PARDEV_SIM_SCHEDULE");
  if (!text || strcmp(text, "late") == 0) return SIM_LATE;
  if (strcmp(text, "eager") == 0) return SIM_EAGER;
  if (strcmp(text, "random") == 0) return SIM_RANDOM;
  sim_finding("options", "PARDEV_SIM_SCHEDULE needs late, eager or random, not '%s'", text);
  return SIM_LATE;
}

static void read_failure(void) {
  const char *text = sim_variable("PARDEV_SIM_FAIL_AT");
  const char *colon = text ? strchr(text, ':') : NULL;
  if (colon) snprintf(sim_options.fail_function, SIM_NAME_BYTES, "%.*s", (int)(colon - text), text);
  sim_options.fail_at = parse("PARDEV_SIM_FAIL_AT", colon ? colon + 1 : text, UINT64_MAX, 0);
}

void sim_read_options(void) {
  sim_options = (struct sim_options){
      .gpu_count = (int)number("PARDEV_SIM_GPUS", SIM_MOST_GPUS, 1),
      .schedule = read_schedule(),
      .seed = number("PARDEV_SIM_SEED", UINT64_MAX, 0),
      .has_peer_access = !number("PARDEV_SIM_NO_PEER_ACCESS", 1, 0),
      .has_pools = !number("PARDEV_SIM_NO_POOLS", 1, 0),
      .has_broken_peers = number("PARDEV_SIM_BROKEN_PEER_COPIES", 1, 0),
      .memory_bytes = number("PARDEV_SIM_MEMORY", INT64_MAX, UINT64_C(8) << 30),
      .driver_version = (int)number("PARDEV_SIM_DRIVER_VERSION", INT_MAX, CUDA_VERSION),
      .is_sticky = number("PARDEV_SIM_STICKY", 1, 0),
      .stuck_nccl = number("PARDEV_SIM_STUCK_NCCL", UINT64_MAX, 0),
      .patience_seconds = (double)number("PARDEV_SIM_PATIENCE", INT_MAX, 20000) / 1000,
  };
  read_failure();
  random_state = sim_options.seed;
}

uint64_t sim_stuck_nccl_call(void) { return sim_options.stuck_nccl; }

bool sim_has_broken_links(void) {
  return sim_options.has_peer_access && sim_options.has_broken_peers;
}

/* SplitMix64. */
uint64_t sim_random(void) {
  uint64_t bits = random_state += UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
  return bits ^ bits >> 31;
}
