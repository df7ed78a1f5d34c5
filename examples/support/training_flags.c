#include "training_flags.h"

#include <string.h>

#include "check.h"
#include "devices.h"
#include "interrupt.h"
#include "job.h"
#include "modes.h"

static size_t count_of(const flag *flags) {
  size_t count = 0;
  while (flags[count].name) count++;
  return count;
}

static void parse_both(int argc, char **argv, const char *usage, const flag *own,
                       const flag *shared) {
  flag *all = allocate_or_exit(count_of(own) + count_of(shared) + 1, sizeof *all);
  memcpy(all, own, count_of(own) * sizeof *all);
  memcpy(all + count_of(own), shared, count_of(shared) * sizeof *all);
  flags_parse_all(argc, argv, usage, all);
  free(all);
}

void require_same(const char *what, int64_t value) {
  if (!job_agrees_on(value)) errx(EXIT_USAGE, "the processes differ in %s", what);
}

/* Processes may have different devices, but must make the same calls. */
static void join_job(training_options *o, const flag *own) {
  job_join();
  require_same("--mode", o->mode);
  require_same("--steps", o->steps);
  require_same("--seed", o->seed);
  require_same("--trace", o->trace != NULL);
  require_same("--save", o->save != NULL);
  require_same("--resume", o->resume != NULL);
  for (const flag *f = own; f->name; f++) {
    if (f->number) require_same(f->name, *f->number);
    if (f->choice) require_same(f->name, *f->choice);
  }
  if (!o->devices) o->devices = job_default_devices(o->cpus);
}

training_options training_start(int argc, char **argv, const char *usage, const flag *own,
                                add_ops_fn *add_ops) {
  training_options o = {.steps = NOT_GIVEN, .seed = NOT_GIVEN, .mode = MODE_FUNCTION};
  bool is_remote = false;
  bool is_cluster = false;
  const flag shared[] = {
      {"--steps", "N", "stop at this step, with the same learning rates", .number = &o.steps,
       .max = INT64_MAX},
      {"--seed", "N", "for the weights and the data's order (default 0)", .number = &o.seed,
       .max = INT64_MAX},
      {"--devices", "LIST", "the replicas, as CPU:0,CPU:1 (default: all CPUs, two at least)",
       .text = &o.devices},
      cpus_flag(&o.cpus),
      plugin_flag(&o.plugins),
      remote_flag(&is_remote),
      cluster_flag(&is_cluster),
      {"--mode", "eager|async|run|function", "how a step is run (default function)",
       .choice = &o.mode},
      {"--trace", "FILE", "write a trace of the training, for Perfetto", .text = &o.trace},
      {"--save", "FILE", "write a checkpoint at the end, or on Ctrl-C", .text = &o.save},
      {"--resume", "FILE", "go on from a checkpoint", .text = &o.resume},
      {"--json", NULL, "print the result as one line of JSON", .on = &o.json},
      {0},
  };
  parse_both(argc, argv, usage, own, shared);
  if (is_remote && is_cluster) errx(EXIT_USAGE, "give --remote or --cluster, not both");
  if (is_remote) become_client_or_serve(o.cpus, &o.plugins, add_ops);
  if (is_remote && !o.devices) o.devices = "/job:worker/cpu:*";
  if (is_cluster) join_job(&o, own);
  if (o.trace && job_is_leader()) check(pdv_file_check_writable(o.trace));
  if (o.save && job_is_leader()) check(pdv_file_check_writable(o.save));
  return o;
}

int training_end(void) {
  dismiss_workers();
  job_leave();
  interrupt_obey();
  return EXIT_SUCCESS;
}
