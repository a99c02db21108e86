// What C code sees of a subscriber. Other packages under cgo/ include this file.
#ifndef WEFT_UFFD_HOOKS_H
#define WEFT_UFFD_HOOKS_H

#include <stdbool.h>
#include <stddef.h>

// Hears of a range that left the process; (NULL, SIZE_MAX) means everything. It
// runs on a C thread of its own with no lock of ours held. It may take locks,
// allocate, unmap and call the hooks, but must not enter Go.
typedef void (*weft_notify_fn)(void *arg, const void *addr, size_t len);

// No hook waits for a notification or enters Go, so each may be called under a
// lock that the notify function takes.
struct weft_monitor_hooks {
	// Returns 0 or a negative errno. The watch lasts until the range is unmapped or
	// unwatch_all is called, so there is nothing to pair it with.
	int (*watch)(struct weft_monitor_hooks *self, const void *addr, size_t len);
	void (*unwatch_all)(struct weft_monitor_hooks *self);
	// Whether a cache entry may be used: false while any change is undelivered.
	bool (*valid)(struct weft_monitor_hooks *self);
};

#endif
