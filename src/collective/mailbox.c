#include "collective/mailbox.h"

#include <pthread.h>
#include <string.h>

#include <pardev/tensor.h>

#include "base/error.h"
#include "base/hash.h"
#include "base/refs.h"
#include "base/wait.h"

enum { BUCKETS = 256 };

typedef struct bucket {
  pdvi_letter *oldest;
  pdvi_letter *newest;
} bucket;

struct pdvi_mailbox {
  pdvi_refs refs;
  pthread_mutex_t lock;
  _Atomic(pdv_error *) aborted; /* set once, under the lock */
  bucket buckets[BUCKETS];
};

pdvi_mailbox *pdvi_mailbox_create(void) {
  pdvi_mailbox *mailbox = pdvi_allocate_zeroed(sizeof *mailbox);
  if (!mailbox) return NULL;
  atomic_init(&mailbox->refs, 1);
  pthread_mutex_init(&mailbox->lock, NULL);
  return mailbox;
}

pdvi_mailbox *pdvi_mailbox_retain(pdvi_mailbox *mailbox) {
  if (mailbox) pdvi_ref(&mailbox->refs);
  return mailbox;
}

pdv_error *pdvi_mailbox_check(const pdvi_mailbox *mailbox) { return mailbox->aborted; }

/* Not under the lock: a tensor may hold a user's release callback. */
static void discard(pdvi_letter *letter) {
  for (pdvi_letter *next; letter; letter = next) {
    next = letter->next;
    pdv_tensor_release(letter->tensor);
    pdv_error_release(letter->error);
    pdvi_record_free(letter);
  }
}

void pdvi_mailbox_release(pdvi_mailbox *mailbox) {
  if (!mailbox || !pdvi_unref(&mailbox->refs)) return;
  for (int i = 0; i < BUCKETS; i++) discard(mailbox->buckets[i].oldest);
  pdv_error_release(mailbox->aborted);
  pthread_mutex_destroy(&mailbox->lock);
  pdvi_free(mailbox);
}

static bucket *bucket_of(pdvi_mailbox *mailbox, const pdvi_key *key) {
  uint32_t hash = pdvi_hash_text(key->name) + (uint32_t)key->from * 31U + (uint32_t)key->to * 1021U;
  return &mailbox->buckets[hash % BUCKETS];
}

static bool same_key(const pdvi_key *a, const pdvi_key *b) {
  return a->device == b->device && a->from == b->from && a->to == b->to &&
         strcmp(a->name, b->name) == 0;
}

static void unlink_after(bucket *queue, pdvi_letter *before, pdvi_letter *letter) {
  *(before ? &before->next : &queue->oldest) = letter->next;
  if (queue->newest == letter) queue->newest = before;
  letter->next = NULL;
}

/* Takes out the oldest letter that `arriving` answers, or else queues it and returns NULL. */
static pdvi_letter *match(pdvi_mailbox *mailbox, pdvi_letter *arriving) {
  bucket *queue = bucket_of(mailbox, &arriving->key);
  pdvi_letter *before = NULL;
  pdvi_letter *oldest = queue->oldest;
  for (; oldest && !same_key(&oldest->key, &arriving->key); oldest = oldest->next) before = oldest;
  if (oldest && (oldest->role == PDVI_MESSAGE) != (arriving->role == PDVI_MESSAGE)) {
    unlink_after(queue, before, oldest);
    return oldest;
  }
  *(queue->newest ? &queue->newest->next : &queue->oldest) = arriving;
  queue->newest = arriving;
  return NULL;
}

/* Takes both. The receiver may be gone as soon as it is marked. */
static void fill(pdvi_letter *receiver, pdv_tensor *tensor, pdv_error *error) {
  receiver->tensor = tensor;
  receiver->error = error;
  atomic_store(&receiver->is_filled, true);
  pdvi_wake(&receiver->is_filled);
}

/* Returns the mailbox's abort, in which case the letter is still the caller's. */
static pdv_error *post(pdvi_mailbox *mailbox, pdvi_letter *letter) {
  pthread_mutex_lock(&mailbox->lock);
  pdv_error *aborted = pdv_error_retain(mailbox->aborted);
  pdvi_letter *other = aborted ? NULL : match(mailbox, letter);
  pdvi_letter *spent = NULL;
  if (other) {
    pdvi_letter *receiver = letter->role == PDVI_MESSAGE ? other : letter;
    spent = letter->role == PDVI_MESSAGE ? letter : other;
    if (receiver->role == PDVI_SKIPPED_RECEIVER) {
      spent->next = receiver;
    } else {
      fill(receiver, spent->tensor, spent->error);
      spent->tensor = NULL;
      spent->error = NULL;
    }
  }
  pthread_mutex_unlock(&mailbox->lock);
  discard(spent);
  return aborted;
}

static pdv_error *post_new(pdvi_mailbox *mailbox, pdvi_letter contents, pdvi_recycler *records) {
  pdvi_letter *letter = pdvi_record_new(records, sizeof *letter);
  if (!letter) return pdvi_out_of_memory();
  contents.block = letter->block;
  *letter = contents;
  pdv_tensor_retain(letter->tensor);
  pdv_error_retain(letter->error);
  pdv_error *aborted = post(mailbox, letter);
  if (aborted) discard(letter);
  return aborted;
}

pdv_error *pdvi_mailbox_send(pdvi_mailbox *mailbox, const pdvi_key *key, pdv_tensor *tensor,
                             pdv_error *failure, pdvi_recycler *records) {
  return post_new(
      mailbox, (pdvi_letter){.key = *key, .role = PDVI_MESSAGE, .tensor = tensor, .error = failure},
      records);
}

void pdvi_mailbox_skip(pdvi_mailbox *mailbox, const pdvi_key *key, pdvi_recycler *records) {
  pdv_error_release(
      post_new(mailbox, (pdvi_letter){.key = *key, .role = PDVI_SKIPPED_RECEIVER}, records));
}

void pdvi_mailbox_receive(pdvi_mailbox *mailbox, const pdvi_key *key, pdvi_letter *receiver) {
  *receiver = (pdvi_letter){.key = *key, .role = PDVI_RECEIVER};
  pdv_error *aborted = post(mailbox, receiver);
  if (aborted) fill(receiver, NULL, aborted);
}

bool pdvi_mailbox_withdraw(pdvi_mailbox *mailbox, pdvi_letter *receiver) {
  pthread_mutex_lock(&mailbox->lock);
  bool is_waiting = !atomic_load(&receiver->is_filled);
  if (is_waiting) {
    bucket *queue = bucket_of(mailbox, &receiver->key);
    pdvi_letter *before = NULL;
    for (pdvi_letter *at = queue->oldest; at != receiver; at = at->next) before = at;
    unlink_after(queue, before, receiver);
  }
  pthread_mutex_unlock(&mailbox->lock);
  return is_waiting;
}

void pdvi_mailbox_abort(pdvi_mailbox *mailbox, pdv_error *error) {
  pdvi_letter *dropped = NULL;
  pthread_mutex_lock(&mailbox->lock);
  mailbox->aborted = pdvi_error_first(mailbox->aborted, error);
  for (bucket *queue = mailbox->buckets; queue < mailbox->buckets + BUCKETS; queue++) {
    for (pdvi_letter *letter; (letter = queue->oldest);) {
      unlink_after(queue, NULL, letter);
      if (letter->role == PDVI_RECEIVER) {
        fill(letter, NULL, pdv_error_retain(mailbox->aborted));
      } else {
        letter->next = dropped;
        dropped = letter;
      }
    }
  }
  pthread_mutex_unlock(&mailbox->lock);
  discard(dropped);
}
