// The monitor's C side. Functions that return int give 0 or an errno.
//
// A thread that unmaps watched memory sleeps until the reader has read the event,
// whatever locks it holds, the Go runtime's and malloc's included. So the reader
// takes only log_lock, and no holder of log_lock allocates, unmaps or waits.
#ifndef WEFT_UFFD_MONITOR_H
#define WEFT_UFFD_MONITOR_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum { WEFT_LOG_SIZE = 4096, WEFT_MAX_STRAYS = 16 };

struct weft_range {
	uintptr_t start, end;
};

// A claim keeps the mappings that overlap its range registered with the kernel.
struct weft_claim {
	struct weft_range range;
	struct weft_subscriber *owner;
	uint64_t id;
	uint64_t count; // watches that share it
};

struct weft_monitor {
	int fd, stop_fd; // -1 without userfaultfd
	pthread_t reader;

	pthread_mutex_t log_lock;
	uint64_t head; // events ever logged
	struct weft_range log[WEFT_LOG_SIZE];
	struct weft_range strays[WEFT_MAX_STRAYS]; // where mremap took registered mappings
	int nstrays;

	pthread_mutex_t claim_lock; // taken before log_lock
	struct weft_claim *claims;
	size_t nclaims, claim_capacity;
	uint64_t last_claim;
};

struct weft_subscriber {
	struct weft_monitor *monitor;
	uint64_t next; // position in the log, under log_lock
};

struct weft_mapping {
	struct weft_range range;
	bool anonymous, writable;
};

// Walks the mappings that overlap a range, in order.
struct weft_walk {
	FILE *maps;
	struct weft_range rest;
	bool by_text;
};

// Grows before an event is read from the kernel, and so before the call that
// caused it returns. It outlives every monitor, so Go may always load it.
extern uint64_t weft_changes;

static inline bool weft_overlap(struct weft_range a, struct weft_range b) {
	return a.start < b.end && b.start < a.end;
}

static inline void weft_widen(struct weft_range *r, struct weft_range by) {
	if (by.start < r->start)
		r->start = by.start;
	if (by.end > r->end)
		r->end = by.end;
}

// log_linux.c
struct weft_monitor *weft_monitor_new(void);
int weft_monitor_listen(struct weft_monitor *m);
void weft_monitor_free(struct weft_monitor *m);
void weft_notify(struct weft_monitor *m, uintptr_t start, uintptr_t end);
bool weft_settle(struct weft_monitor *m);
struct weft_subscriber *weft_subscribe(struct weft_monitor *m);
void weft_unsubscribe(struct weft_subscriber *s);
int weft_drain(struct weft_subscriber *s, struct weft_range *out, int max, uint64_t *changes);

// claim_linux.c
int weft_claim(struct weft_subscriber *s, struct weft_range r, bool go_heap, uint64_t *id);
void weft_unclaim(struct weft_subscriber *s, uint64_t id);
void weft_unclaim_all(struct weft_subscriber *s);

// walk_linux.c
int weft_walk_open(struct weft_walk *walk, struct weft_range r);
bool weft_walk_next(struct weft_walk *walk, struct weft_mapping *out);
void weft_walk_close(struct weft_walk *walk);

#endif
