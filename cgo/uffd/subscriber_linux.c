// Delivery of the log: Go drains it, and C is called by a forwarding thread.
//
// The reader cannot call a subscriber itself. A thread that frees memory under the
// subscriber's lock would wait for the reader while the reader waited for that lock.
#include <errno.h>
#include <stdlib.h>

#include "monitor.h"

static struct weft_subscriber *subscriber_of(struct weft_monitor_hooks *hooks) {
	return (struct weft_subscriber *)hooks;
}

static int hook_watch(struct weft_monitor_hooks *hooks, const void *addr, size_t len) {
	struct weft_range r = {(uintptr_t)addr, (uintptr_t)addr + len};
	return -weft_claim(subscriber_of(hooks), r, false, NULL);
}

static void hook_unwatch_all(struct weft_monitor_hooks *hooks) { weft_unclaim_all(subscriber_of(hooks), false); }

static bool hook_valid(struct weft_monitor_hooks *hooks) {
	struct weft_subscriber *s = subscriber_of(hooks);
	struct weft_monitor *m = s->monitor;
	if (!weft_settle(m))
		return false;
	pthread_mutex_lock(&m->log_lock);
	bool delivered = s->forwarded == m->head;
	pthread_mutex_unlock(&m->log_lock);
	return delivered;
}

struct weft_subscriber *weft_subscribe(struct weft_monitor *m) {
	struct weft_subscriber *s = calloc(1, sizeof *s);
	if (!s)
		return NULL;
	s->hooks = (struct weft_monitor_hooks){hook_watch, hook_unwatch_all, hook_valid};
	s->monitor = m;
	pthread_mutex_lock(&m->log_lock);
	s->drained = s->forwarded = m->head;
	pthread_mutex_unlock(&m->log_lock);
	return s;
}

void weft_unsubscribe(struct weft_subscriber *s) {
	struct weft_monitor *m = s->monitor;
	if (s->notify) {
		pthread_mutex_lock(&m->log_lock);
		s->closing = true;
		pthread_mutex_unlock(&m->log_lock);
		pthread_cond_broadcast(&m->logged);
		pthread_join(s->forwarder, NULL);
	}
	weft_unclaim_all(s, true);
	free(s);
}

// Takes up to max ranges. If it returns fewer, they are all that *changes announced.
int weft_drain(struct weft_subscriber *s, struct weft_range *out, int max, uint64_t *changes) {
	struct weft_monitor *m = s->monitor;
	struct weft_event event;
	int n = 0;
	pthread_mutex_lock(&m->log_lock);
	while (n < max && weft_next_event(m, &s->drained, &event))
		out[n++] = event.range;
	*changes = __atomic_load_n(&weft_changes, __ATOMIC_SEQ_CST);
	pthread_mutex_unlock(&m->log_lock);
	return n;
}

// Waits for an event and the position after it. False means that s is closing.
static bool await_event(struct weft_subscriber *s, struct weft_event *event, uint64_t *next) {
	struct weft_monitor *m = s->monitor;
	pthread_mutex_lock(&m->log_lock);
	*next = s->forwarded;
	while (!s->closing && !weft_next_event(m, next, event))
		pthread_cond_wait(&m->logged, &m->log_lock);
	bool open = !s->closing;
	pthread_mutex_unlock(&m->log_lock);
	return open;
}

static void *run_forwarder(void *arg) {
	struct weft_subscriber *s = arg;
	struct weft_monitor *m = s->monitor;
	struct weft_event event;
	uint64_t next;
	while (await_event(s, &event, &next)) {
		// Trim first. If the address was mapped and watched again meanwhile, the entry
		// that loses its claim here is then removed by the notification.
		bool trimmed = event.unmapped && weft_trim_claims(s, event.range);
		s->notify(s->arg, (const void *)event.range.start, event.range.end - event.range.start);
		pthread_mutex_lock(&m->log_lock);
		s->forwarded = next;
		pthread_mutex_unlock(&m->log_lock);
		weft_tidy(m, trimmed ? event.range : (struct weft_range){0, 0});
	}
	return NULL;
}

int weft_forward(struct weft_subscriber *s, void *notify, void *arg) {
	if (!notify)
		return EINVAL;
	if (s->notify)
		return EBUSY;
	s->notify = (weft_notify_fn)notify;
	s->arg = arg;
	int err = weft_spawn(&s->forwarder, "weft-memnotify", run_forwarder, s);
	if (err)
		s->notify = NULL;
	return err;
}
