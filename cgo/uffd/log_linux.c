// The userfaultfd, the thread that reads it and the log that this thread fills.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "monitor.h"

enum { SETTLE_TRIES = 64 };

uint64_t weft_changes;

static void announce_change(void) { __atomic_add_fetch(&weft_changes, 1, __ATOMIC_SEQ_CST); }

static void append(struct weft_monitor *m, uintptr_t start, uintptr_t end) {
	m->log[m->head++ % WEFT_LOG_SIZE] = (struct weft_range){start, end};
}

static void record(struct weft_monitor *m, const struct uffd_msg *msg) {
	if (msg->event == UFFD_EVENT_UNMAP || msg->event == UFFD_EVENT_REMOVE) {
		append(m, msg->arg.remove.start, msg->arg.remove.end);
	} else if (msg->event == UFFD_EVENT_REMAP) {
		append(m, msg->arg.remap.from, msg->arg.remap.from + msg->arg.remap.len);
		struct weft_range to = {msg->arg.remap.to, msg->arg.remap.to + msg->arg.remap.len};
		if (m->nstrays < WEFT_MAX_STRAYS)
			m->strays[m->nstrays++] = to;
		else
			weft_widen(&m->strays[WEFT_MAX_STRAYS - 1], to);
	}
}

// Reading wakes the unmapping thread. By then the change is announced, and whoever
// sees the announcement waits at log_lock until the event is in the log.
static void read_events(struct weft_monitor *m) {
	struct uffd_msg msgs[16];
	pthread_mutex_lock(&m->log_lock);
	announce_change();
	ssize_t size = read(m->fd, msgs, sizeof msgs);
	for (ssize_t i = 0; i < size / (ssize_t)sizeof *msgs; i++)
		record(m, &msgs[i]);
	pthread_mutex_unlock(&m->log_lock);
}

// The kernel refuses this request with EAGAIN from the moment a registered mapping
// changes until the event has been read. Otherwise it finds the range invalid.
static bool changing(struct weft_monitor *m) {
	struct uffdio_writeprotect nothing = {0};
	return ioctl(m->fd, UFFDIO_WRITEPROTECT, &nothing) && errno == EAGAIN;
}

static void *run_reader(void *arg) {
	struct weft_monitor *m = arg;
	struct pollfd fds[] = {{.fd = m->fd, .events = POLLIN}, {.fd = m->stop_fd, .events = POLLIN}};
	while (!fds[1].revents) {
		if (poll(fds, 2, -1) > 0 && fds[0].revents)
			read_events(m);
	}
	// A forked child may share the descriptor, and then closing it wakes nobody.
	for (int i = 0; i < SETTLE_TRIES && changing(m); i++) {
		poll(fds, 1, 1);
		read_events(m);
	}
	// Close it here: an exiting thread discards its stack, and nobody would read that.
	close(m->fd);
	return NULL;
}

// The reader takes no signal, since Go's handlers must not run on it.
static int start_reader(struct weft_monitor *m) {
	sigset_t all, old;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	int err = pthread_create(&m->reader, NULL, run_reader, m);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	if (!err)
		pthread_setname_np(m->reader, "weft-memmon");
	return err;
}

struct weft_monitor *weft_monitor_new(void) {
	struct weft_monitor *m = calloc(1, sizeof *m);
	if (!m)
		return NULL;
	m->fd = m->stop_fd = -1;
	pthread_mutex_init(&m->log_lock, NULL);
	pthread_mutex_init(&m->claim_lock, NULL);
	return m;
}

int weft_monitor_listen(struct weft_monitor *m) {
	struct uffdio_api api = {
		.api = UFFD_API,
		.features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP |
			    UFFD_FEATURE_PAGEFAULT_FLAG_WP,
	};
	m->fd = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
	if (m->fd < 0)
		return errno;
	int err;
	if (ioctl(m->fd, UFFDIO_API, &api) || (m->stop_fd = eventfd(0, EFD_CLOEXEC)) < 0)
		err = errno;
	else
		err = start_reader(m);
	if (err) {
		if (m->stop_fd >= 0)
			close(m->stop_fd);
		close(m->fd);
		m->fd = m->stop_fd = -1;
	}
	return err;
}

void weft_monitor_free(struct weft_monitor *m) {
	if (m->fd >= 0) {
		eventfd_write(m->stop_fd, 1);
		pthread_join(m->reader, NULL);
		close(m->stop_fd);
	}
	pthread_mutex_destroy(&m->claim_lock);
	pthread_mutex_destroy(&m->log_lock);
	free(m->claims);
	free(m);
}

void weft_notify(struct weft_monitor *m, uintptr_t start, uintptr_t end) {
	pthread_mutex_lock(&m->log_lock);
	announce_change();
	append(m, start, end);
	pthread_mutex_unlock(&m->log_lock);
}

// Reports whether every change that began before the call has been announced.
bool weft_settle(struct weft_monitor *m) {
	if (m->fd < 0)
		return true;
	for (int i = 0; i < SETTLE_TRIES; i++) {
		if (!changing(m))
			return true;
		sched_yield();
	}
	return false;
}

struct weft_subscriber *weft_subscribe(struct weft_monitor *m) {
	struct weft_subscriber *s = malloc(sizeof *s);
	if (!s)
		return NULL;
	pthread_mutex_lock(&m->log_lock);
	*s = (struct weft_subscriber){.monitor = m, .next = m->head};
	pthread_mutex_unlock(&m->log_lock);
	return s;
}

void weft_unsubscribe(struct weft_subscriber *s) {
	weft_unclaim_all(s);
	free(s);
}

// Takes up to max ranges. If it returns fewer, they are all that *changes announced.
// Events that were overwritten become one that covers everything.
int weft_drain(struct weft_subscriber *s, struct weft_range *out, int max, uint64_t *changes) {
	struct weft_monitor *m = s->monitor;
	int n = 0;
	pthread_mutex_lock(&m->log_lock);
	if (m->head - s->next > WEFT_LOG_SIZE) {
		out[n++] = (struct weft_range){0, UINTPTR_MAX};
		s->next = m->head;
	}
	while (n < max && s->next != m->head)
		out[n++] = m->log[s->next++ % WEFT_LOG_SIZE];
	*changes = __atomic_load_n(&weft_changes, __ATOMIC_SEQ_CST);
	pthread_mutex_unlock(&m->log_lock);
	return n;
}
