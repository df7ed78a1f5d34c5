/* What a process keeps for all its fleets, and how a message finds its meeting and its circle.
 *
 * Processes run at their own pace. A message for a fleet, a meeting or a circle that this one has
 * not come to yet is kept, and delivered when it does. Everything here is under the post's lock. */
#ifndef PDVI_CLUSTER_FLEET_HUB_H
#define PDVI_CLUSTER_FLEET_HUB_H

#include "cluster/post.h"
#include "collective/link.h"

enum { PDVI_HUB_BUCKETS = 256, PDVI_MOST_FLOWS = 14000, PDVI_REMEMBERED_STEPS = 1024 };

typedef enum pdvi_news {
  /* Of a call. */
  PDVI_NEWS_VOTE,
  PDVI_NEWS_DOUBT,    /* the sender voted for it, and would now give it up */
  PDVI_NEWS_NOT_HERE, /* the answer of one that has not come to its circle, and will vote against */
  PDVI_NEWS_FAILURE,
  PDVI_NEWS_READY,
  PDVI_NEWS_SUM,
  /* Of a meeting. */
  PDVI_NEWS_DEPARTURE,
  /* Of a fleet. */
  PDVI_NEWS_LETTER,
  PDVI_NEWS_END,
  PDVI_NEWS_KINDS
} pdvi_news;

/* The start of every message. */
typedef struct pdvi_heading {
  pdvi_news kind;
  uint64_t fleet;
  uint64_t meeting;
  uint64_t circle;
} pdvi_heading;

/* A message that is kept. */
typedef struct pdvi_note {
  struct pdvi_note *next;
  pdvi_heading heading;
  int from;
  size_t bytes;
  char body[];
} pdvi_note;

typedef struct pdvi_notes {
  pdvi_note *first;
  pdvi_note *last;
} pdvi_notes;

typedef struct pdvi_hub pdvi_hub;

/* Who is in which process, for a circle or a whole fleet. */
typedef struct pdvi_voter {
  int process;
  int count;
  int16_t *ranks;
} pdvi_voter;

/* This process's part of a fleet. */
typedef struct pdvi_squad {
  pdvi_fleet fleet;
  struct pdvi_squad *next;
  pdvi_hub *hub;
  uint64_t id;
  size_t chunk_bytes;
  uint64_t last_meeting; /* runs so far, times 2^32, plus the other jobs since the last */
  uint64_t last_serial;
  int early_ops; /* kept messages for meetings that are not runs */
  pdvi_notes letters;
  struct pdvi_alias *aliases; /* of the mailboxes of scopes */
  uint64_t steps_ended;
  struct pdvi_ended_step {
    int64_t step;
    uint64_t until; /* letters of this meeting and earlier ones were sent before its end */
  } ended_steps[PDVI_REMEMBERED_STEPS]; /* the latest, as a ring */
  bool has_losses;
  int peer_count;
  struct pdvi_squad_peer {
    int process;
    pdv_error *loss; /* why nothing more will come from it */
  } peers[];
} pdvi_squad;

typedef struct pdvi_bond {
  pdvi_link link;
  struct pdvi_bond *next;
  struct pdvi_sitting *sitting;
  uint64_t key; /* 0 for all replicas */
  int voter_count;
  int self; /* among the voters */
  pdvi_voter *voters;
} pdvi_bond;

/* One meeting of a squad. */
typedef struct pdvi_sitting {
  pdvi_block block;
  struct pdvi_sitting *next; /* in its bucket */
  pdvi_squad *squad;
  pdvi_assembly *assembly;
  pdvi_bond *bonds;
  bool has_callbacks; /* so a replica may return while others still count on it */
} pdvi_sitting;

struct pdvi_hub {
  pdvi_listener listener;
  pdv_cluster *cluster;
  pdvi_recycler *records;
  pdvi_squad *squads;
  uint64_t fleets_of_all; /* made so far */
  uint64_t *ended_ids;
  size_t ended_count;
  pdvi_notes for_no_squad;
  struct pdvi_hub_bucket {
    pdvi_sitting *sittings;
    pdvi_notes early;
  } buckets[PDVI_HUB_BUCKETS];
  /* Calls that wait for a thread to take them further, without the lock. */
  pdvi_named_call *first_errand;
  pdvi_named_call *last_errand;
  int last_tag;
  bool tags_in_use[PDVI_MOST_FLOWS];
};

/* The count of runs wraps, after some hours of short ones. */
static inline bool pdvi_meeting_is_after(uint64_t meeting, uint64_t other) {
  return (int64_t)(meeting - other) > 0;
}

static inline pdvi_squad *pdvi_squad_of(pdvi_fleet *fleet) { return (pdvi_squad *)fleet; }

static inline pdvi_bond *pdvi_bond_of(const pdvi_named_call *call) {
  return (pdvi_bond *)call->circle->link;
}

static inline pdvi_hub *pdvi_hub_of(const pdvi_named_call *call) {
  return pdvi_squad_of(call->assembly->fleet)->hub;
}

/* hub.c */

/* Made on first use; NULL without memory. */
pdvi_hub *pdvi_hub_find(pdv_cluster *cluster);

/* Opens the writer. */
void pdvi_message_begin(pdvi_writer *message, pdvi_heading heading);
void pdvi_squad_broadcast(const pdvi_squad *squad, const pdvi_writer *message);

/* Takes the message as if it had just come. */
void pdvi_hub_deliver(pdvi_hub *hub, int from, const pdvi_heading *heading, pdvi_reader *body);

/* Without memory it breaks the cluster. */
void pdvi_notes_add(pdvi_hub *hub, pdvi_notes *notes, int from, const pdvi_heading *heading,
                    pdvi_reader *body);

/* Takes out, in order, those that `is_chosen` picks. */
typedef bool pdvi_note_test(const pdvi_note *note, const void *arg);
pdvi_note *pdvi_notes_take(pdvi_notes *notes, pdvi_note_test *is_chosen, const void *arg, bool all);
void pdvi_notes_free(pdvi_note *first);

/* Delivers and frees them. */
void pdvi_hub_replay(pdvi_hub *hub, pdvi_note *first);

/* squad.c */

/* Takes `error`. Nothing more will come from that process. */
void pdvi_squad_lose(pdvi_squad *squad, int process, pdv_error *error);

/* sitting.c */

extern const pdvi_linker pdvi_fleet_linker;

void pdvi_sitting_deliver(pdvi_squad *squad, int from, const pdvi_heading *heading,
                          pdvi_reader *body);
void pdvi_sitting_skip(pdvi_fleet *fleet, const pdv_scope *scope, const pdvi_op *op,
                       pdv_error *error);
void pdvi_sitting_lose_process(pdvi_sitting *sitting, int process, pdv_error *error);

/* Whether that meeting has been and gone here. */
bool pdvi_meeting_is_over(const pdvi_squad *squad, uint64_t meeting);

/* The last of those that are over with all before them. */
uint64_t pdvi_meetings_over_until(const pdvi_squad *squad);

/* letters.c. The first three are the linker's, and take the lock. */

pdv_error *pdvi_letter_send(pdvi_assembly *assembly, const pdvi_address *address,
                            const pdv_tensor *tensor, pdv_error *failure, pdv_executor *executor);
pdv_error *pdvi_letter_fetch(pdvi_assembly *assembly, const pdvi_address *address,
                             pdv_executor *executor, bool *out_has_come);
void pdvi_letters_end_step(pdvi_fleet *fleet, int64_t step);

void pdvi_letter_keep(pdvi_squad *squad, int from, const pdvi_heading *heading, pdvi_reader *body);

/* What all processes call a scope's mailbox: the first meeting that it was given here. Without
 * memory it breaks the cluster. */
uint64_t pdvi_mailbox_alias(pdvi_squad *squad, pdvi_mailbox *mailbox, uint64_t meeting);

/* Drops the letters of scopes that have ended; and of runs, if one may have. */
void pdvi_letters_sweep(pdvi_squad *squad, bool after_a_run);
void pdvi_letters_destroy(pdvi_squad *squad);

#endif
