// The monitor's C side. Functions that return int give 0 or an errno.
//
// A thread that unmaps watched memory sleeps until the reader has read the event,
// whatever locks it holds, the Go runtime's and malloc's included. So the reader
// takes only log_lock, and no holder of log_lock allocates, unmaps or waits.
#ifndef WEFT_UFFD_MONITOR_H
#define WEFT_UFFD_MONITOR_H

#include <pthread.h>
#include <stdint.h>

#include "hooks.h"

enum { WEFT_LOG_SIZE = 4096, WEFT_MAX_STRAYS = 16 };

struct weft_range {
	uintptr_t start, end;
};

struct weft_event {
	struct weft_range range;
	bool unmapped; // the mapping is gone, not only its pages
};

// A claim keeps the mappings that overlap its range registered with the kernel.
struct weft_claim {
	struct weft_range range;
	struct weft_subscriber *owner;
	uint64_t id;    // 0: made through the hooks, and not counted
	uint64_t count; // watches that share it
};

struct weft_monitor {
	int fd, stop_fd; // -1 without userfaultfd
	pthread_t reader;

	pthread_mutex_t log_lock;
	pthread_cond_t logged;
	uint64_t head; // events ever logged
	struct weft_event log[WEFT_LOG_SIZE];
	struct weft_range strays[WEFT_MAX_STRAYS]; // where mremap took registered mappings
	int nstrays;

	pthread_mutex_t claim_lock; // taken before log_lock
	struct weft_claim *claims;
	size_t nclaims, claim_capacity;
	uint64_t last_claim;
};

struct weft_subscriber {
	struct weft_monitor_hooks hooks; // first, so that a hook finds its subscriber
	struct weft_monitor *monitor;
	// Guarded by log_lock: the next event for each of the two ways of delivery.
	uint64_t drained, forwarded;
	bool closing;
	weft_notify_fn notify;
	void *arg;
	pthread_t forwarder;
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
bool weft_next_event(struct weft_monitor *m, uint64_t *cursor, struct weft_event *event);
int weft_spawn(pthread_t *thread, const char *name, void *(*run)(void *), void *arg);

// claim_linux.c
int weft_claim(struct weft_subscriber *s, struct weft_range r, bool go_heap, uint64_t *id);
void weft_unclaim(struct weft_subscriber *s, uint64_t id);
void weft_unclaim_all(struct weft_subscriber *s, bool counted_too);
bool weft_trim_claims(struct weft_subscriber *s, struct weft_range gone);
void weft_tidy(struct weft_monitor *m, struct weft_range r);

// subscriber_linux.c
struct weft_subscriber *weft_subscribe(struct weft_monitor *m);
void weft_unsubscribe(struct weft_subscriber *s);
int weft_drain(struct weft_subscriber *s, struct weft_range *out, int max, uint64_t *changes);
int weft_forward(struct weft_subscriber *s, void *notify, void *arg);

#endif
