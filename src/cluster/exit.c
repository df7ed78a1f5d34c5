/* A process that exits with a cluster open tells the others why they will hear no more. That also
 * keeps the cluster's thread out of an MPI that is being taken down. */
#include <sched.h>

#include "base/error.h"
#include "base/fork.h"
#include "cluster/state.h"

/* The exit may come from a signal handler, on a thread that holds a lock. */
enum { PATIENCE_NANOSECONDS = 200 * 1000 * 1000 };

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static pdv_cluster *open_clusters;
static _Atomic(const pdv_channel_table *) table_in_use;

void pdvi_channel_watch_exit(const pdv_channel_table *table) { atomic_store(&table_in_use, table); }

void pdvi_cluster_watch_exit(pdv_cluster *cluster) {
  pthread_mutex_lock(&list_lock);
  cluster->next_open = open_clusters;
  open_clusters = cluster;
  pthread_mutex_unlock(&list_lock);
}

void pdvi_cluster_ignore_exit(pdv_cluster *cluster) {
  pthread_mutex_lock(&list_lock);
  pdv_cluster **link = &open_clusters;
  while (*link != cluster) link = &(*link)->next_open;
  *link = cluster->next_open;
  pthread_mutex_unlock(&list_lock);
}

static bool try_lock(pthread_mutex_t *lock) {
  int64_t deadline = pdvi_real_time() + PATIENCE_NANOSECONDS;
  while (pthread_mutex_trylock(lock)) {
    if (pdvi_real_time() > deadline) return false;
    sched_yield();
  }
  return true;
}

static void break_open_clusters(void) {
  if (pthread_mutex_trylock(&list_lock)) return;
  for (pdv_cluster *cluster = open_clusters; cluster; cluster = cluster->next_open) {
    if (cluster->generation != pdvi_fork_generation()) continue;
    atomic_fetch_add(&cluster->lock_waiters, 1);
    if (!try_lock(&cluster->lock)) continue;
    pdvi_post_break(cluster, pdv_error_new(PDV_ABORTED, "it exited without closing the cluster"));
    pdvi_post_unlock(cluster);
  }
  pthread_mutex_unlock(&list_lock);
}

/* Not atexit, which would come before a program's own handler that closes the cluster. */
__attribute__((destructor)) static void leave_the_job(void) {
  const pdv_channel_table *table = atomic_load(&table_in_use);
  if (!table) return;
  break_open_clusters();
  if (table->end_failed_job) table->end_failed_job();
}
