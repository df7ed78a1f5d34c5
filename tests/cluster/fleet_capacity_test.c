/* The limits of a device over several processes. Beyond each, all fail and the next call works. */
#include <sys/mman.h>

#include "cluster/fleet/hub.h"
#include "cluster/fleets.h"

static void be_in_step(pdv_scope *s, int r UNUSED) { require_in_step(s); }

PROCESS_TEST(the_limit_on_replicas_is_over_all_the_processes, "01") {
  char spec[6 * PDV_MAX_REPLICAS] = "cpu:0";
  for (int i = 1; i < PDV_MAX_REPLICAS / 2 + p->rank; i++) memcpy(spec + 6 * i - 1, ",cpu:0", 7);
  pdv_device *device = NULL;
  REQUIRE_ERROR(pdv_cluster_parallel_create(p->cluster, p->context, spec, NULL, &device),
                PDV_INVALID_ARGUMENT, "1025", "1024");
  REQUIRE(!device);
  REQUIRE_OK(run_in(p, be_in_step));
}

/* The memory cannot be read, so the refusal must come before any copy. */
FLEET_TEST(a_gibibyte_is_not_sent_to_another_process, "01") {
  const int64_t bytes = 1 << 30;
  if (r == 0) {
    void *data = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(data != MAP_FAILED);
    REQUIRE_FAILS(s, pdv_send(s, pdv_borrow(s, PDV_UINT8, 1, &bytes, data, NULL, NULL), 1, "k"),
                  PDV_RESOURCE_EXHAUSTED, "1073741824 bytes");
    munmap(data, bytes);
  } else {
    REQUIRE_FAILS(s, pdv_recv(s, PDV_UINT8, 0, "k"), PDV_RESOURCE_EXHAUSTED, "1073741824 bytes");
  }
  require_in_step(s);
}

PROCESS_TEST(the_channels_own_sum_takes_up_to_a_gibibyte, "01") {
  float x = 1;
  float sum = 0;
  REQUIRE_ERROR(pdv_cluster_channel_sum(p->cluster, &x, &sum, (1 << 30) + 4, PDV_FLOAT32, 1),
                PDV_INVALID_ARGUMENT, "1 GiB");
}

static void set_every_tag(int replica, bool is_in_use) {
  pdv_cluster *cluster = process_of(replica)->cluster;
  pdvi_post_lock(cluster);
  pdvi_hub *hub = pdvi_hub_find(cluster);
  for (int i = 0; hub && i < COUNT_OF(hub->tags_in_use); i++) hub->tags_in_use[i] = is_in_use;
  pdvi_post_unlock(cluster);
}

/* Real calls end too soon to pile up, so one process is only told that they have. */
FLEET_TEST(at_most_14000_calls_move_data_at_once, "01") {
  if (r == 1) set_every_tag(r, true);
  REQUIRE_FAILS(s, pdv_allreduce(s, long_vector(s, 1), PDV_SUM), PDV_RESOURCE_EXHAUSTED, "14000");
  if (r == 1) set_every_tag(r, false);
  REQUIRE(value_of(pdv_allreduce(s, long_vector(s, 1), PDV_SUM)) == 2);
}
