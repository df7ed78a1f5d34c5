/* One trace of a whole job. */
#include "cluster/clocks.h"
#include "cluster/fleets.h"

static pdv_trace_info info_of(const pdv_trace *trace) {
  pdv_trace_info info = {.size = sizeof info};
  REQUIRE_OK(pdv_trace_describe(trace, &info));
  return info;
}

static void meet_often(pdv_scope *s, int r UNUSED) {
  for (int i = 0; i < 200; i++) pdv_barrier(s);
}

PROCESS_TEST(the_whole_has_the_events_and_totals_of_every_part, "0112") {
  pdv_trace_options options = {sizeof options, .memory_bytes = p->rank == 2 ? 8192 : 0};
  pdv_trace *own = NULL;
  pdv_trace *whole = NULL;
  REQUIRE_OK(pdv_trace_start(p->context, &options, &own));
  REQUIRE_OK(run_in(p, meet_often));
  if (p->rank != 1) pdv_trace_stop(own);
  REQUIRE_ERROR(pdv_cluster_gather_trace(p->cluster, own, &whole), PDV_FAILED_PRECONDITION,
                "process 1", "has not stopped");
  pdv_trace_stop(own);

  static _Atomic int64_t events, dropped;
  events += info_of(own).event_count;
  dropped += info_of(own).dropped_events;
  REQUIRE_OK(pdv_cluster_gather_trace(p->cluster, own, &whole));
  pdv_trace_free(own);
  REQUIRE(!whole == (p->rank != 0));
  if (!whole) return;
  REQUIRE(info_of(whole).event_count == events);
  REQUIRE(info_of(whole).dropped_events == dropped && dropped > 0);
  char *summary = NULL;
  REQUIRE_OK(pdv_trace_summary(whole, &summary));
  REQUIRE(summary && strstr(summary, "       800 ") && strstr(summary, "\n           3 "));
  pdv_text_free(summary);
  pdv_trace_free(whole);
}

/* Meetings a second apart. Messages take 30 and 50 ns in one, and longer in the rest. */
static int64_t measured(int64_t lead) {
  pdvi_clock_rounds own;
  pdvi_clock_rounds theirs;
  for (int i = 0; i < PDVI_CLOCK_ROUNDS; i++) {
    int64_t now = (i + 1000) * INT64_C(1000000000);
    own.entered[i] = now;
    theirs.entered[i] = now + lead;
    own.left[i] = now + (i == 5 ? 30 : 9000);
    theirs.left[i] = now + lead + (i == 5 ? 50 : 700);
  }
  return pdvi_clock_lead(&own, &theirs);
}

TEST(a_clocks_lead_is_found_from_the_quickest_meeting) {
  assert_int_equal(measured(5000000000), 5000000000 + 10);
  assert_int_equal(measured(-123456), -123456 + 10);
  assert_int_equal(measured(0), 0);
}
