#include "testing/notebook.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"

typedef struct note {
  struct note *next;
  pdv_array array;
  _Alignas(max_align_t) char data[];
} note;

/* One replica at one site: what it wrote, and how far it has read. */
typedef struct pdvi_page {
  struct pdvi_page *next;
  int replica;
  int line;
  note *first;
  note *last;
  const note *last_read;
  bool is_read_through; /* by any reader */
  const char *what;     /* follows `file`; it tells apart two checks on one line */
  char file[];
} page;

/* NULL without memory. */
static page *page_of(pdvi_notebook *notebook, const pdvi_site *site, int replica) {
  page *at = notebook->pages;
  while (at && (at->replica != replica || at->line != site->line ||
                strcmp(at->file, site->file) != 0 || strcmp(at->what, site->what) != 0))
    at = at->next;
  if (at) return at;
  size_t file_bytes = strlen(site->file) + 1;
  size_t what_bytes = strlen(site->what) + 1;
  at = pdvi_allocate(sizeof *at + file_bytes + what_bytes);
  if (!at) return NULL;
  *at = (page){.next = notebook->pages, .replica = replica, .line = site->line};
  memcpy(at->file, site->file, file_bytes);
  at->what = memcpy(at->file + file_bytes, site->what, what_bytes);
  return notebook->pages = at;
}

pdv_error *pdvi_notebook_write(pdvi_notebook *notebook, const pdvi_site *site,
                               const pdvi_value *value) {
  size_t bytes = pdvi_bytes_of(&value->array);
  page *own = page_of(notebook, site, value->replica);
  note *copy = own ? pdvi_allocate(sizeof *copy + bytes) : NULL;
  if (!copy) return pdvi_out_of_memory();
  *copy = (note){.array = value->array};
  copy->array.data = memcpy(copy->data, value->array.data, bytes);
  *(own->last ? &own->last->next : &own->first) = copy;
  own->last = copy;
  return NULL;
}

pdv_error *pdvi_notebook_read(pdvi_notebook *notebook, const pdvi_site *site, int writer,
                              int reader, const pdv_array **out_array) {
  page *written = page_of(notebook, site, writer);
  page *own = page_of(notebook, site, reader);
  if (!written || !own) return pdvi_out_of_memory();
  const note *next = own->last_read ? own->last_read->next : written->first;
  if (next) own->last_read = next;
  if (next == written->last) written->is_read_through = true;
  *out_array = next ? &next->array : NULL;
  return NULL;
}

bool pdvi_notebook_has_unread(const pdvi_notebook *notebook, pdvi_site *out_site) {
  const page *at = notebook->pages;
  while (at && (!at->first || at->is_read_through)) at = at->next;
  if (at) *out_site = (pdvi_site){at->what, at->file, at->line};
  return at;
}

void pdvi_notebook_rewind(pdvi_notebook *notebook) {
  for (page *at = notebook->pages; at; at = at->next) {
    at->last_read = NULL;
    at->is_read_through = false;
  }
}

void pdvi_notebook_clear(pdvi_notebook *notebook) {
  for (page *at; (at = notebook->pages); pdvi_free(at)) {
    notebook->pages = at->next;
    for (note *old; (old = at->first); pdvi_free(old)) at->first = old->next;
  }
}
