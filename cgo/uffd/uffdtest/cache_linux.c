#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "../hooks.h"
#include "cache.h"

// One entry, which is empty while end is zero.
struct test_cache {
	pthread_mutex_t lock;
	struct weft_monitor_hooks *hooks;
	uintptr_t start, end;
};

struct test_cache *test_cache_new(void *hooks) {
	struct test_cache *c = calloc(1, sizeof *c);
	if (!c)
		abort();
	pthread_mutex_init(&c->lock, NULL);
	c->hooks = hooks;
	return c;
}

static void notify(void *arg, const void *addr, size_t len) {
	struct test_cache *c = arg;
	pthread_mutex_lock(&c->lock);
	if ((uintptr_t)addr < c->end && c->start < (uintptr_t)addr + len)
		c->end = 0;
	pthread_mutex_unlock(&c->lock);
}

void *test_cache_notify_function(void) { return (void *)notify; }

int test_cache_add(struct test_cache *c, void *addr, size_t len) {
	pthread_mutex_lock(&c->lock);
	int err = c->hooks->watch(c->hooks, addr, len);
	c->start = (uintptr_t)addr;
	c->end = err ? 0 : c->start + len;
	pthread_mutex_unlock(&c->lock);
	return err;
}

bool test_cache_hit(struct test_cache *c) {
	pthread_mutex_lock(&c->lock);
	bool hit = c->end && c->hooks->valid(c->hooks);
	pthread_mutex_unlock(&c->lock);
	return hit;
}

bool test_cache_holds(struct test_cache *c) {
	pthread_mutex_lock(&c->lock);
	bool holds = c->end;
	pthread_mutex_unlock(&c->lock);
	return holds;
}

int test_cache_discard(struct test_cache *c, void *addr, size_t len) {
	pthread_mutex_lock(&c->lock);
	int err = madvise(addr, len, MADV_DONTNEED) || madvise(addr, len, MADV_DONTNEED);
	bool valid = c->hooks->valid(c->hooks);
	pthread_mutex_unlock(&c->lock);
	return err ? -1 : valid;
}

void test_cache_stop(struct test_cache *c) { c->hooks->unwatch_all(c->hooks); }
