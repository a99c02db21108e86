// The process's mappings, from /proc/self/maps.
#include <errno.h>
#include <inttypes.h>
#include <sys/ioctl.h>

#include "monitor.h"

// The PROCMAP_QUERY request of Linux 6.11, which older headers lack.
struct mapping_query {
	uint64_t size, flags, addr;
	uint64_t start, end, rights, page_size, offset, inode;
	uint64_t unused[4];
};

#define QUERY_MAPPING _IOWR('f', 17, struct mapping_query)

enum { MAPPING_WRITABLE = 0x2, MAPPING_SHARED = 0x8, QUERY_AT_OR_AFTER = 0x10 };

static int query_next(struct weft_walk *walk, struct weft_mapping *out) {
	struct mapping_query query = {.size = sizeof query, .flags = QUERY_AT_OR_AFTER, .addr = walk->rest.start};
	if (ioctl(fileno(walk->maps), QUERY_MAPPING, &query))
		return errno;
	out->range = (struct weft_range){query.start, query.end};
	out->anonymous = query.inode == 0 && !(query.rights & MAPPING_SHARED);
	out->writable = query.rights & MAPPING_WRITABLE;
	return 0;
}

// Older kernels have only the text, whose cost grows with the number of mappings.
static int read_next(struct weft_walk *walk, struct weft_mapping *out) {
	char rights[5];
	uint64_t inode;
	do {
		if (fscanf(walk->maps, "%" SCNxPTR "-%" SCNxPTR " %4s %*s %*s %" SCNu64 "%*[^\n]", &out->range.start,
			   &out->range.end, rights, &inode) != 4)
			return ENOENT;
	} while (out->range.end <= walk->rest.start);
	out->anonymous = inode == 0 && rights[3] == 'p';
	out->writable = rights[1] == 'w';
	return 0;
}

int weft_walk_open(struct weft_walk *walk, struct weft_range r) {
	*walk = (struct weft_walk){.maps = fopen("/proc/self/maps", "re"), .rest = r};
	return walk->maps ? 0 : errno;
}

bool weft_walk_next(struct weft_walk *walk, struct weft_mapping *out) {
	if (walk->rest.start >= walk->rest.end)
		return false;
	int err = walk->by_text ? ENOTTY : query_next(walk, out);
	walk->by_text = err && err != ENOENT;
	if (walk->by_text)
		err = read_next(walk, out);
	if (err || out->range.start >= walk->rest.end)
		return false;
	walk->rest.start = out->range.end;
	return true;
}

void weft_walk_close(struct weft_walk *walk) { fclose(walk->maps); }
