#include "ledger.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "findings.h"
#include "options.h"

enum { TALLY_SLOTS = 1024 }; /* more than the three libraries have functions */

typedef struct tally {
  char name[SIM_NAME_BYTES];
  int64_t count;
} tally;

struct sim_ledger sim_ledger;
static tally functions[TALLY_SLOTS], objects[TALLY_SLOTS];
static bool is_open;
static int exit_status = -1;

static size_t plain_length(const char *name) {
  size_t length = strnlen(name, SIM_NAME_BYTES - 1);
  return length > 3 && memcmp(name + length - 3, "_v", 2) == 0 ? length - 3 : length;
}

static tally *find(tally *table, const char *name) {
  size_t length = plain_length(name), slot = 0;
  for (size_t i = 0; i < length; i++) slot = slot * 31 + (unsigned char)name[i];
  for (;; slot++) {
    tally *entry = &table[slot % TALLY_SLOTS];
    if (!entry->name[0]) memcpy(entry->name, name, length);
    if (memcmp(entry->name, name, length) == 0 && !entry->name[length]) return entry;
  }
}

const char *sim_plain_name(const char *function) { return find(functions, function)->name; }

bool sim_count_call(const char *function) {
  tally *entry = find(functions, function);
  entry->count++;
  uint64_t number = ++sim_ledger.calls;
  if (sim_options.fail_function[0]) {
    if (entry != find(functions, sim_options.fail_function)) return false;
    number = (uint64_t)entry->count;
  }
  if (number != sim_options.fail_at) return false;
  sim_ledger.injected = entry->name;
  return true;
}

void sim_count_object(const char *kind, int change) {
  sim_lock();
  find(objects, kind)->count += change;
  sim_unlock();
}

static void print_statistics(FILE *out) {
  fprintf(out,
          "{\"calls\": %" PRIu64 ", \"device_allocations\": %" PRIu64
          ", \"pinned_allocations\": %" PRIu64 ", \"pageable_copies\": %" PRIu64
          ", \"blocking_waits\": %" PRIu64 ", \"unready_polls\": %" PRIu64 ", \"injected\": ",
          sim_ledger.calls, sim_ledger.device_allocations, sim_ledger.pinned_allocations,
          sim_ledger.pageable_copies, sim_ledger.blocking_waits, sim_ledger.unready_polls);
  if (sim_ledger.injected) {
    fprintf(out, "\"%s\"", sim_ledger.injected);
  } else {
    fputs("null", out);
  }
  fputs(", \"functions\": {", out);
  const char *separator = "";
  for (const tally *entry = functions; entry < functions + TALLY_SLOTS; entry++) {
    if (entry->count == 0) continue;
    fprintf(out, "%s\"%s\": %" PRId64, separator, entry->name, entry->count);
    separator = ", ";
  }
  fputs("}}\n", out);
}

static void write_statistics(const char *path) {
  char *text = NULL;
  size_t bytes;
  FILE *out = open_memstream(&text, &bytes);
  if (out) print_statistics(out);
  if (!out || fclose(out) != 0 || !sim_append(path, text)) {
    sim_finding("options", "cannot write statistics to '%s'", path);
  }
  free(text);
}

static void report_leaks(void) {
  for (const tally *entry = objects; entry < objects + TALLY_SLOTS; entry++) {
    if (entry->count == 0) continue;
    sim_finding("leak", "%s: %" PRId64 " left at exit", entry->name, entry->count);
  }
}

/* A destructor runs after the program's own exit handlers, which may still release things. */
__attribute__((destructor)) static void close_ledger(void) {
  sim_lock();
  const char *path = sim_variable("PARDEV_SIM_STATISTICS");
  if (is_open && path) write_statistics(path);
  if (is_open && exit_status == 0) report_leaks();
  sim_unlock();
}

static void note_status(int status, void *unused) {
  (void)unused;
  exit_status = status;
}

void sim_open_ledger(void) {
  if (!is_open) on_exit(note_status, NULL);
  is_open = true;
}

void sim_reset_ledger(void) {
  is_open = false;
  sim_ledger = (struct sim_ledger){0};
  for (int i = 0; i < TALLY_SLOTS; i++) functions[i].count = objects[i].count = 0;
}
