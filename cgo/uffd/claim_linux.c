// Which mappings are registered with the userfaultfd, and for whom.
//
// Only whole mappings are registered. Registering a part would split the mapping,
// which uses up vm.max_map_count and makes its owner's mremap fail.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "monitor.h"

// Widens r to whole mappings. The pages of a file or of shared memory can be replaced
// with no event (by truncation), and so can read-only ones (by mprotect and a write).
static int widen_to_mappings(struct weft_range *r) {
	struct weft_walk walk;
	int err = weft_walk_open(&walk, *r);
	if (err)
		return err;
	struct weft_range rest = *r;
	struct weft_mapping mapping;
	err = ENOENT;
	while (err == ENOENT && weft_walk_next(&walk, &mapping) && mapping.range.start <= rest.start) {
		weft_widen(r, mapping.range);
		rest.start = mapping.range.end;
		if (!mapping.anonymous)
			err = EINVAL;
		else if (!mapping.writable)
			err = EACCES;
		else if (rest.start >= rest.end)
			err = 0;
	}
	weft_walk_close(&walk);
	return err;
}

// Write-protect mode with no page ever protected gives events and no faults.
static int register_range(struct weft_monitor *m, struct weft_range r) {
	struct uffdio_register request = {.range = {r.start, r.end - r.start}, .mode = UFFDIO_REGISTER_MODE_WP};
	return ioctl(m->fd, UFFDIO_REGISTER, &request) ? errno : 0;
}

static struct weft_claim *any_claim_on(struct weft_monitor *m, struct weft_range r) {
	for (size_t i = 0; i < m->nclaims; i++) {
		if (weft_overlap(m->claims[i].range, r))
			return &m->claims[i];
	}
	return NULL;
}

// Unregisters the mappings in r that no claim overlaps. The others become wholly
// some claim's, so that they are found again when it ends.
static void release(struct weft_monitor *m, struct weft_range r) {
	struct weft_walk walk;
	if (weft_walk_open(&walk, r))
		return; // they stay registered until the descriptor is closed, which is safe
	struct weft_mapping mapping;
	while (weft_walk_next(&walk, &mapping)) {
		struct weft_claim *claim = any_claim_on(m, mapping.range);
		struct uffdio_range whole = {mapping.range.start, mapping.range.end - mapping.range.start};
		if (claim)
			weft_widen(&claim->range, mapping.range);
		// Registering fails on another userfaultfd's mapping; unregistering may not.
		else if (mapping.anonymous && !register_range(m, mapping.range))
			ioctl(m->fd, UFFDIO_UNREGISTER, &whole);
	}
	weft_walk_close(&walk);
}

static void release_strays(struct weft_monitor *m) {
	for (int i = 0; i < WEFT_MAX_STRAYS; i++) {
		pthread_mutex_lock(&m->log_lock);
		struct weft_range stray = m->nstrays ? m->strays[--m->nstrays] : (struct weft_range){0, 0};
		pthread_mutex_unlock(&m->log_lock);
		if (!stray.end)
			return;
		release(m, stray);
	}
}

static bool make_room(struct weft_monitor *m) {
	if (m->nclaims < m->claim_capacity)
		return true;
	size_t capacity = 2 * m->claim_capacity + 16;
	struct weft_claim *claims = realloc(m->claims, capacity * sizeof *claims);
	if (!claims)
		return false;
	m->claims = claims;
	m->claim_capacity = capacity;
	return true;
}

static struct weft_claim *own_claim_on(struct weft_subscriber *s, struct weft_range r) {
	for (size_t i = 0; i < s->monitor->nclaims; i++) {
		struct weft_claim *claim = &s->monitor->claims[i];
		if (claim->owner == s && weft_overlap(claim->range, r))
			return claim;
	}
	return NULL;
}

static int add_claim(struct weft_subscriber *s, struct weft_range r, bool go_heap, uint64_t *id) {
	struct weft_monitor *m = s->monitor;
	if (!make_room(m))
		return ENOMEM;
	struct weft_claim *claim = own_claim_on(s, r);
	// The kind of the Go heap's mappings is known, so reading them again adds nothing.
	bool known = go_heap && claim && claim->range.start <= r.start && r.end <= claim->range.end;
	int err = known ? 0 : widen_to_mappings(&r);
	// Always register: a claim does not say whether the mapping is still the same one.
	if (err || (err = register_range(m, r)))
		return err;
	if (!claim) {
		claim = &m->claims[m->nclaims++];
		*claim = (struct weft_claim){.range = r, .owner = s, .id = ++m->last_claim};
	}
	weft_widen(&claim->range, r);
	claim->count++;
	*id = claim->id;
	return 0;
}

// Watches r until weft_unclaim is called with *id.
int weft_claim(struct weft_subscriber *s, struct weft_range r, bool go_heap, uint64_t *id) {
	struct weft_monitor *m = s->monitor;
	if (m->fd < 0)
		return ENOSYS;
	uintptr_t mask = getpagesize() - 1;
	if (r.start >= r.end || r.end > UINTPTR_MAX - mask)
		return ENOENT;
	r = (struct weft_range){r.start & ~mask, (r.end + mask) & ~mask};
	pthread_mutex_lock(&m->claim_lock);
	int err = add_claim(s, r, go_heap, id);
	pthread_mutex_unlock(&m->claim_lock);
	return err;
}

static void end_claim(struct weft_monitor *m, struct weft_claim *claim) {
	struct weft_range r = claim->range;
	*claim = m->claims[--m->nclaims];
	release(m, r);
}

void weft_unclaim(struct weft_subscriber *s, uint64_t id) {
	struct weft_monitor *m = s->monitor;
	pthread_mutex_lock(&m->claim_lock);
	for (size_t i = 0; i < m->nclaims; i++) {
		if (m->claims[i].id == id && !--m->claims[i].count) {
			end_claim(m, &m->claims[i]);
			break;
		}
	}
	release_strays(m);
	pthread_mutex_unlock(&m->claim_lock);
}

void weft_unclaim_all(struct weft_subscriber *s) {
	struct weft_monitor *m = s->monitor;
	pthread_mutex_lock(&m->claim_lock);
	for (size_t i = m->nclaims; i--;) {
		if (m->claims[i].owner == s)
			end_claim(m, &m->claims[i]);
	}
	release_strays(m);
	pthread_mutex_unlock(&m->claim_lock);
}
