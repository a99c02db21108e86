//go:build linux && cgo

// Registration, and the callbacks of the memory monitor that libfabric imports.
//
// The callbacks never enter Go: libfabric calls them under its own locks, and from the
// data path of layered providers. Go watches a range before it registers it, and says so
// through the variable below. Any other registration is left out of the cache.
#include "binding.h"

static __thread bool registering_watched;

#define COUNT(fid, field) __atomic_add_fetch(&((struct weft_fi_monitor *)(fid))->field, 1, __ATOMIC_RELAXED)

// A domain whose monitor does not start runs without a cache.
static int start(struct fid_mem_monitor *fid) {
	COUNT(fid, starts);
	return ((struct weft_fi_monitor *)fid)->caching ? 0 : -FI_ENOSYS;
}

static void stop(struct fid_mem_monitor *fid) { COUNT(fid, stops); }

static int subscribe(struct fid_mem_monitor *fid, const void *addr, size_t len) {
	COUNT(fid, subscribes);
	return registering_watched ? 0 : -FI_ENOSYS;
}

static void unsubscribe(struct fid_mem_monitor *fid, const void *addr, size_t len) {}

static bool valid(struct fid_mem_monitor *fid, const void *addr, size_t len) {
	COUNT(fid, validations);
	return registering_watched;
}

static struct fi_ops_mem_monitor callbacks = {sizeof callbacks, start, stop, subscribe, unsubscribe, valid};

struct weft_fi_monitor *weft_fi_new_monitor(bool caching) {
	struct weft_fi_monitor *monitor = calloc(1, sizeof *monitor);
	if (!monitor) return NULL;
	monitor->fid.fid.fclass = FI_CLASS_MEM_MONITOR;
	monitor->fid.export_ops = &callbacks;
	monitor->caching = caching;
	return monitor;
}

void weft_fi_notify(struct weft_fi_monitor *monitor, uintptr_t addr, size_t len) {
	monitor->fid.import_ops->notify(&monitor->fid, (void *)addr, len);
}

// FI_MR_DMABUF and struct fi_mr_dmabuf, which libfabric 1.20 added.
static const uint64_t dmabuf_flag = 1ULL << 40;
struct dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	void *base;
};

int weft_fi_register(struct fid_domain *domain, const struct weft_fi_range *range, struct fid_mr **mr, void *context) {
	struct iovec iov = {(void *)range->addr, range->len};
	struct dmabuf dmabuf = {range->dmabuf, range->dmabuf_offset, range->len, (void *)(range->addr - range->dmabuf_offset)};
	struct {
		struct fi_mr_attr attr;
		uint64_t growth[8];
	} padded = {{
		.mr_iov = range->dmabuf < 0 ? &iov : (struct iovec *)&dmabuf,
		.iov_count = 1,
		.access = range->access,
		.requested_key = range->key,
		.context = context,
		.iface = range->gpu < 0 ? FI_HMEM_SYSTEM : FI_HMEM_CUDA,
		.device.cuda = range->gpu < 0 ? 0 : range->gpu,
	}};
	registering_watched = range->watched;
	int status = fi_mr_regattr(domain, &padded.attr, range->dmabuf < 0 ? 0 : dmabuf_flag, mr);
	registering_watched = false;
	return status;
}
