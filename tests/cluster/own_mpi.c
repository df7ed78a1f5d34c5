/* A program that uses MPI itself, for mpi_test.sh to build with mpicc. Its argument names what it
 * does. The even and the odd ranks each make a cluster. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include <pardev/pardev.h>

static int report(pdv_error *error) {
  if (error) fprintf(stderr, "%s\n", pdv_error_message(error));
  pdv_error_release(error);
  return error != NULL;
}

int main(int argc, char **argv) {
  const char *part = argc > 1 ? argv[1] : "";
  int level = strcmp(part, "single") == 0 ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE;
  MPI_Init_thread(NULL, NULL, level, &level);
  int rank = 0;
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (strcmp(part, "null") != 0) MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);

  pdv_cluster_options options = {.size = sizeof options, .communicator = &half};
  pdv_cluster *cluster = NULL;
  pdv_cluster *whole = NULL;
  if (report(pdv_cluster_open(&options, &cluster)) || report(pdv_cluster_open(NULL, &whole)))
    return !MPI_Finalize();
  if (strcmp(part, "finalise") == 0) {
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return report(pdv_cluster_close(cluster));
  }

  /* A receive of anything must not catch the cluster's goodbyes. */
  int caught = 0;
  MPI_Request request;
  MPI_Irecv(&caught, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &request);
  int own = pdv_cluster_rank(cluster);
  printf("rank %d is process %d of %d\n", pdv_cluster_rank(whole), own, pdv_cluster_size(cluster));
  if (report(pdv_cluster_close(cluster)) || report(pdv_cluster_close(whole))) return 1;
  MPI_Send(&(int){7}, 1, MPI_INT, own, 0, half);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Comm_free(&half);
  return MPI_Finalize() != MPI_SUCCESS || caught != 7;
}
