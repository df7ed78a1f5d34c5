/* One process of the jobs that mpi_test.sh launches. Its argument names what it does. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "cluster/state.h"
#include "cluster/talk.h"

static pdv_error *talk(pdv_cluster *cluster) {
  pdv_error *error = exchange_messages(cluster, NULL);
  if (!error) error = swap_and_sum(cluster, NULL);
  printf("process %d of %d, and %d of %d on its host\n", pdv_cluster_rank(cluster),
         pdv_cluster_size(cluster), pdv_cluster_local_rank(cluster),
         pdv_cluster_local_size(cluster));
  return error;
}

/* Process 1 sends fewer or more bytes than process 0 expects. */
static pdv_error *send_amiss(pdv_cluster *cluster, size_t bytes) {
  static char data[16];
  pdvi_transfer transfer;
  pdvi_post_lock(cluster);
  if (pdv_cluster_rank(cluster))
    pdvi_post_put(cluster, 0, 0, data, bytes, &transfer);
  else
    pdvi_post_get(cluster, 1, 0, data, sizeof data / 2, &transfer);
  pdvi_post_unlock(cluster);
  return finish(cluster, &transfer);
}

static pdv_error *play(pdv_cluster *cluster, const char *part) {
  if (strcmp(part, "talk") == 0) return talk(cluster);
  if (strcmp(part, "cut") == 0) return send_amiss(cluster, 4);
  if (strcmp(part, "overflow") == 0) return send_amiss(cluster, 16);
  if (strcmp(part, "reopen") == 0) return pdv_cluster_open(NULL, &(pdv_cluster *){NULL});
  /* Only now, so that a slow start cannot be taken for a stall. */
  if (strcmp(part, "stall") == 0) cluster->options.seconds = 0.1;
  if (pdv_cluster_rank(cluster) == 1) {
    if (strcmp(part, "exit") == 0) exit(EXIT_SUCCESS);
    raise(strcmp(part, "stall") == 0 ? SIGSTOP : SIGKILL);
  }
  return meet(cluster, "a call", NULL);
}

int main(int argc, char **argv) {
  if (argc < 2) return 2;
  pdv_cluster *cluster = NULL;
  pdv_error *error = pdv_cluster_open(NULL, &cluster);
  if (!error) error = play(cluster, argv[1]);
  error = pdvi_error_first(error, pdv_cluster_close(cluster));
  if (error)
    fprintf(stderr, "%s: %s\n", pdv_code_name(pdv_error_code(error)), pdv_error_message(error));
  return error != NULL;
}
