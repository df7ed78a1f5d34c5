/* A forked child has none of its parent's threads, and cannot use its parent's GPUs. */
#ifndef PDVI_BASE_FORK_H
#define PDVI_BASE_FORK_H

/* Changed only in a new child, while it has one thread. */
extern unsigned pdvi_forks;

/* What was made in another generation belongs to an ancestor. */
static inline unsigned pdvi_fork_generation(void) { return pdvi_forks; }

#endif
