/* pardev worker */
#include "commands.h"
#include "support/check.h"
#include "support/devices.h"
#include "support/workers.h"

int worker_command(int argc, char **argv) {
  int64_t cpus = 0;
  flag_values plugins = {0};
  const flag flags[] = {cpus_flag(&cpus), plugin_flag(&plugins), {0}};
  flags_parse_all(argc, argv,
                  "pardev worker [FLAG...]\n\nServes rank 0 of its MPI job, until that is done.",
                  flags);
  become_client_or_serve(cpus, &plugins, NULL);
  warnx("rank 0 is the client, and cannot be a worker; launch the two together, as in\n"
        "  mpirun -np 1 PROGRAM : -np 2 pardev worker");
  return EXIT_FAILURE;
}
