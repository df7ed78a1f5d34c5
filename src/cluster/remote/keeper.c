#include "base/thread.h"
#include "cluster/remote/client.h"

enum { PINGS_IN_A_KEEP_ALIVE = 4 };

/* No release waits longer than this to be sent. */
#define LONGEST_ROUND_SECONDS 0.02

static void watch(pdvi_link *link, int64_t now, bool pings) {
  pdvi_client *client = link->client;
  /* A worker that has yet to answer may be busy with whatever comes before it serves. */
  double seconds = atomic_load(&link->outlet_count)
                       ? client->keep_alive_seconds
                       : pdvi_cluster_options(client->cluster)->seconds;
  if (link->was_heard) link->heard_at = now;
  link->was_heard = false;
  if (now < pdvi_after(link->heard_at, seconds)) {
    if (pings) pdvi_link_tell(link, PDVI_SAY_PING, NULL);
    return;
  }
  pdvi_link_tell(link, PDVI_SAY_CLOSE, NULL); /* should it wake up */
  pdvi_link_fail(link, pdv_error_new(PDV_UNAVAILABLE, "it has been silent for %g s", seconds));
}

/* If this process was stopped, the silence meanwhile was its own. */
static void make_round(pdvi_client *client, int64_t now, bool pings, bool was_away) {
  for (pdvi_link *link = atomic_load(&client->links); link; link = link->older) {
    if (atomic_load(&link->error)) continue;
    for (int i = 0; i < atomic_load(&link->outlet_count); i++) pdvi_outlet_flush(&link->outlets[i]);
    pdvi_post_lock(client->cluster);
    link->was_heard |= was_away;
    watch(link, now, pings);
    pdvi_post_unlock(client->cluster);
  }
}

static bool settle_debts(pdvi_client *client) {
  bool moved = false;
  for (pdvi_link *link = atomic_load(&client->links); link; link = link->older)
    for (int i = 0; i < atomic_load(&link->outlet_count); i++)
      if (atomic_load(&link->outlets[i].has_debts)) moved |= pdvi_outlet_settle(&link->outlets[i]);
  return moved;
}

static void *keep(void *arg) {
  pdvi_client *client = arg;
  pthread_setname_np(pthread_self(), "pardev-client");
  double ping_seconds = client->keep_alive_seconds / PINGS_IN_A_KEEP_ALIVE;
  double round_seconds =
      ping_seconds < LONGEST_ROUND_SECONDS ? ping_seconds : LONGEST_ROUND_SECONDS;
  int64_t round_at = pdvi_now();
  int64_t ping_at = round_at;
  pdvi_waiter waiter = pdvi_waiter_at(&client->outlets_in_debt, true);
  while (!atomic_load(&client->is_closing)) {
    int64_t now = pdvi_now();
    if (now >= round_at) {
      pdvi_post_poll(client->cluster);
      make_round(client, now, now >= ping_at, now > pdvi_after(round_at, 2 * ping_seconds));
      round_at = pdvi_after(now, round_seconds);
      if (now >= ping_at) ping_at = pdvi_after(now, ping_seconds);
    }
    if (!atomic_load(&client->outlets_in_debt))
      pdvi_waiter_pause(&waiter, round_at);
    else if (settle_debts(client))
      waiter = pdvi_waiter_at(&client->outlets_in_debt, true);
    else
      pdvi_post_pause(client->cluster, &waiter, round_at);
  }
  settle_debts(client);
  return NULL;
}

pdv_error *pdvi_keeper_start(pdvi_client *client) {
  return pdvi_thread_start(keep, client, 0, &client->keeper);
}

void pdvi_keeper_stop(pdvi_client *client) {
  atomic_store(&client->is_closing, true);
  pdvi_wake(&client->outlets_in_debt);
  pdvi_thread_join(client->keeper);
}
