/* Checkpoints of a device that spans processes. */
#include <unistd.h>

#include "cluster/fleets.h"
#include "support/scratch.h"

static const char *path;
static const char *other_path;

static const char *const names[] = {"weight", "own"};
static const bool is_per_replica[] = {false, true};

typedef struct model {
  pdv_scope *s;
  pdv_tensor *variables[2];
  pdv_checkpoint list;
} model;

/* `own` is the replica's share of 0, 1, ... 6, times `weight`. */
static void model_open(model *m, pdv_device *device, double weight) {
  pdv_scope *s = m->s = pdv_scope_open(device);
  pdv_scope_set_placement(s, "CPU:0");
  pdv_tensor *all = pdv_constant(s, PDV_FLOAT32, 1, &(int64_t){7}, (float[]){0, 1, 2, 3, 4, 5, 6});
  pdv_scope_set_device(s, device);
  pdv_tensor *factor = pdv_scalar(s, PDV_FLOAT32, weight);
  m->variables[0] = pdv_variable(s, factor);
  m->variables[1] = pdv_variable(s, pdv_mul(s, pdv_shard(s, all), factor));
  m->list = (pdv_checkpoint){sizeof m->list, names, m->variables, is_per_replica, .count = 2};
}

static pdv_error *restore_from(model *m, const char *from) {
  pdv_file *file = NULL;
  pdv_error_release(pdv_file_open(from, &file));
  pdv_error *error = pdv_checkpoint_restore(m->s, file, &m->list);
  pdv_file_close(file);
  return error;
}

static void require_weight(model *m, int weight) {
  pdv_tensor *own = pdv_div(m->s, pdv_allgather(m->s, m->variables[1]), m->variables[0]);
  REQUIRE_TENSOR(pdv_unpack(m->s, own, 0), "[0, 1, 2, 3, 4, 5, 6]");
  REQUIRE_TENSOR(pdv_unpack(m->s, m->variables[0], 0), PICK(weight, "0", "1", "2", "3"));
}

static void save_to(process *p, const char *to, double weight) {
  model m;
  model_open(&m, p->device, weight);
  REQUIRE_OK(pdv_checkpoint_save(m.s, p->rank ? "/not/used" : to, &m.list));
  REQUIRE_OK(pdv_scope_close(m.s));
}

static void save_twos(process *p) { save_to(p, path, 2); }

static void restore_twos(process *p) {
  model m;
  model_open(&m, p->device, 1);
  REQUIRE_OK(restore_from(&m, path));
  require_weight(&m, 2);
  REQUIRE_OK(pdv_scope_close(m.s));
}

TEST(what_one_layout_saves_any_other_restores) {
  path = path_of("model");
  const char *const layouts[] = {"0000", "0011", "0122", "1010", "0000"};
  for (int i = 1; i < COUNT_OF(layouts); i++) {
    in_processes(layouts[i - 1], save_twos);
    in_processes(layouts[i], restore_twos);
    assert_int_equal(files_in_folder(), 1);
    assert_int_equal(unlink(path), 0);
  }
}

/* More than one piece of the way to process 0. */
static void save_and_restore_much(process *p) {
  pdv_scope *s = pdv_scope_open(p->device);
  pdv_tensor *counter = pdv_scalar(s, PDV_INT64, 0);
  int64_t count = 300000 * p->rank + 1;
  pdv_tensor *noise = pdv_random_uniform(s, PDV_FLOAT32, 1, &count, 7, counter, true);
  pdv_tensor *variable = pdv_variable(s, pdv_full_like(s, noise, -1));
  pdv_checkpoint list = {sizeof list, names, &noise, &(bool){true}, .count = 1};
  REQUIRE_OK(pdv_checkpoint_save(s, path, &list));
  list.variables = &variable;
  REQUIRE_OK(restore_from(&(model){.s = s, .list = list}, path));
  pdv_tensor *same = pdv_sum_all(s, pdv_cast(s, pdv_equal(s, variable, noise), PDV_INT64));
  REQUIRE_TENSOR(pdv_unpack(s, same, 0), PICK(p->rank, "1", "300001", "600001"));
  REQUIRE_OK(pdv_scope_close(s));
}

TEST(a_large_per_replica_variable_arrives_whole) {
  path = path_of("model");
  in_processes("012", save_and_restore_much);
}

static void fail_to_save(process *p) {
  model m;
  model_open(&m, p->device, p->rank == 2 ? 3 : 2);
  REQUIRE_ERROR(pdv_checkpoint_save(m.s, path, &m.list), PDV_DATA_LOSS,
                "\"weight\": its replicas differ: process 2 has another value");
  pdv_assign(m.s, m.variables[0], pdv_cast(m.s, pdv_replica_id(m.s), PDV_FLOAT32));
  REQUIRE_ERROR(pdv_checkpoint_save(m.s, path, &m.list), PDV_DATA_LOSS, "process 2",
                "it is 3 on replica 3, but 2 on replica 2");
  pdv_assign(m.s, m.variables[0], pdv_scalar(m.s, PDV_FLOAT32, 2));

  pdv_checkpoint odd = m.list;
  odd.count = p->rank == 1 ? 1 : 2;
  REQUIRE_ERROR(pdv_checkpoint_save(m.s, path, &odd), PDV_FAILED_PRECONDITION,
                "process 1 lists 1 variables, and not 2");
  odd = m.list;
  odd.names = (const char *const[]){"weight", p->rank == 1 ? "other" : "own"};
  REQUIRE_ERROR(pdv_checkpoint_save(m.s, path, &odd), PDV_FAILED_PRECONDITION,
                "\"own\": process 1 lists another variable");
  REQUIRE_ERROR(pdv_checkpoint_save(m.s, path, p->rank == 1 ? NULL : &m.list), PDV_INVALID_ARGUMENT,
                "process 1", "checkpoint is NULL");
  REQUIRE_ERROR(pdv_checkpoint_save(m.s, other_path, &m.list), PDV_NOT_FOUND, "missing/model");
  m.variables[1] = pdv_unpack(m.s, m.variables[1], 0);
  REQUIRE_ERROR(pdv_checkpoint_save(m.s, path, &m.list), PDV_INVALID_ARGUMENT,
                "\"own\": it is per replica, but its device is one process's alone");
  REQUIRE_OK(pdv_scope_close(m.s));
}

TEST(a_save_that_fails_in_one_process_fails_in_all_and_writes_nothing) {
  path = path_of("model");
  other_path = path_of("missing/model");
  in_processes("0122", fail_to_save);
  assert_int_equal(files_in_folder(), 0);
}

static void fail_to_restore(process *p) {
  save_to(p, path, 2);
  save_to(p, other_path, 3);
  model m;
  model_open(&m, p->device, 1);
  REQUIRE_ERROR(restore_from(&m, p->rank ? other_path : path), PDV_DATA_LOSS,
                "\"weight\": its replicas differ: process 1 has another value");
  REQUIRE_ERROR(restore_from(&m, p->rank ? "" : path), PDV_INVALID_ARGUMENT, "process 1", "file");
  pdv_tensor *fitting = m.variables[1];
  if (p->rank) m.variables[1] = pdv_variable(m.s, pdv_scalar(m.s, PDV_FLOAT32, 0));
  REQUIRE_ERROR(restore_from(&m, path), PDV_FAILED_PRECONDITION, "process 1",
                "the variable is float32[], but the file has float32[2]");
  m.variables[1] = fitting;
  require_weight(&m, 1);
  REQUIRE_OK(restore_from(&m, other_path));
  require_weight(&m, 3);
  REQUIRE_OK(pdv_scope_close(m.s));
}

TEST(a_restore_that_one_process_refuses_changes_nothing_in_any) {
  path = path_of("model");
  other_path = path_of("later");
  in_processes("011", fail_to_restore);
}
