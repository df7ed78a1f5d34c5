/* The pardev command: finds the subcommand and runs it. */
#include <string.h>

#include "commands.h"
#include "support/check.h"
#include "support/flags.h"
#include "support/job.h"
#include "support/workers.h"

static const struct command {
  const char *name;
  const char *summary;
  int (*run)(int argc, char **argv);
} commands[] = {
    {"devices", "list the devices", devices_command},
    {"ops", "list the ops and their attributes", ops_command},
    {"check", "run the conformance suite, or files of cases", check_command},
    {"inspect", "list the tensors of a safetensors or .npy file", inspect_command},
    {"bench", "time dispatch, collectives and a training step", bench_command},
    {"worker", "offer this process's devices to another of its job", worker_command},
};

static void print_usage(FILE *out) {
  fputs("Usage: pardev COMMAND [ARGUMENT...]\n"
        "       pardev [COMMAND] --help\n"
        "       pardev --version\n\n",
        out);
  for (int i = 0; i < COUNT_OF(commands); i++) {
    fprintf(out, "  %-9s %s\n", commands[i].name, commands[i].summary);
  }
}

static int dispatch(int argc, char **argv) {
  if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0) {
    print_usage(stdout);
    return EXIT_SUCCESS;
  }
  if (strcmp(argv[0], "--version") == 0) {
    printf("pardev %s\n", pdv_version());
    return EXIT_SUCCESS;
  }
  for (int i = 0; i < COUNT_OF(commands); i++) {
    if (strcmp(argv[0], commands[i].name) == 0) return commands[i].run(argc, argv);
  }
  errx(EXIT_USAGE, "unknown command '%s'; try --help", argv[0]);
}

int main(int argc, char **argv) {
  if (argc < 2) {
    print_usage(stderr);
    return EXIT_USAGE;
  }
  int status = dispatch(argc - 1, argv + 1);
  check_output();
  dismiss_workers();
  job_leave();
  return status;
}
