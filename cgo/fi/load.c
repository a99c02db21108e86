//go:build linux && cgo

// Loads libfabric, and undoes what it and the libraries behind it do to the process.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "binding.h"

static struct {
	__typeof__(fi_version) *version;
	__typeof__(fi_getinfo) *getinfo;
	__typeof__(fi_dupinfo) *dupinfo;
	__typeof__(fi_freeinfo) *freeinfo;
	__typeof__(fi_fabric) *fabric;
	__typeof__(fi_open) *open;
} lib;

// The structures are those of 1.17 whichever library is loaded. 1.18 changed none of them, and with less
// than that efa leaves the reads and writes of its older cards unused.
static uint32_t api_version(void) { return lib.version() < FI_VERSION(1, 18) ? FI_VERSION(1, 17) : FI_VERSION(1, 18); }

static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGINT, SIGTERM};
enum { SIGNAL_COUNT = sizeof signals / sizeof *signals };

static void save_handlers(struct sigaction *saved) {
	for (int i = 0; i < SIGNAL_COUNT; i++) sigaction(signals[i], NULL, &saved[i]);
}

static void restore_handlers(const struct sigaction *saved) {
	for (int i = 0; i < SIGNAL_COUNT; i++) {
		struct sigaction now;
		sigaction(signals[i], NULL, &now);
		if (now.sa_sigaction != saved[i].sa_sigaction) sigaction(signals[i], &saved[i], NULL);
	}
}

static bool bind_symbols(void *handle) {
	return (lib.version = dlvsym(handle, "fi_version", "FABRIC_1.0")) &&
	       (lib.getinfo = dlvsym(handle, "fi_getinfo", "FABRIC_1.3")) &&
	       (lib.dupinfo = dlvsym(handle, "fi_dupinfo", "FABRIC_1.3")) &&
	       (lib.freeinfo = dlvsym(handle, "fi_freeinfo", "FABRIC_1.3")) &&
	       (lib.fabric = dlvsym(handle, "fi_fabric", "FABRIC_1.1")) &&
	       (lib.open = dlvsym(handle, "fi_open", "FABRIC_1.5"));
}

// Returns NULL, or the loader's complaint for the caller to free.
char *weft_fi_load(void) {
	struct sigaction handlers[SIGNAL_COUNT];
	cpu_set_t cpus[8];
	save_handlers(handlers);
	bool have_cpus = sched_getaffinity(0, sizeof cpus, cpus) == 0;

	char *complaint = NULL;
	void *handle = weft_fi_open_private(&complaint);
	if (handle && !bind_symbols(handle)) complaint = strdup(dlerror() ?: "a symbol is missing");
	restore_handlers(handlers);
	struct fi_info *providers;
	// The first query initialises the library: it reads its variables and loads its providers.
	if (!complaint && weft_fi_getinfo(FI_PROV_ATTR_ONLY, NULL, &providers) == 0) lib.freeinfo(providers);

	restore_handlers(handlers);
	if (have_cpus) sched_setaffinity(0, sizeof cpus, cpus);
	return complaint;
}

int weft_fi_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, void *context) {
	struct sigaction handlers[SIGNAL_COUNT];
	save_handlers(handlers);
	int status = fi_endpoint(domain, info, ep, context);
	restore_handlers(handlers);
	return status;
}

uint32_t weft_fi_version(void) { return lib.version(); }

int weft_fi_getinfo(uint64_t flags, const struct fi_info *hints, struct fi_info **found) {
	return lib.getinfo(api_version(), NULL, NULL, flags, hints, found);
}

struct fi_info *weft_fi_dupinfo(const struct fi_info *info) { return lib.dupinfo(info); }

void weft_fi_freeinfo(struct fi_info *info) { lib.freeinfo(info); }

int weft_fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric) { return lib.fabric(attr, fabric, NULL); }

int weft_fi_open_cache(struct fid **cache) { return lib.open(api_version(), "mr_cache", NULL, 0, 0, cache, NULL); }

const char *weft_fi_environ(int index) { return environ ? environ[index] : NULL; }

// The table's start is that of struct fi_cxi_dom_ops, whose header comes only with the provider.
int weft_fi_use_cxi_descriptors(struct fid *domain) {
	struct {
		void *read_counter, *topology;
		int (*enable_hybrid_mr_desc)(struct fid *, bool);
	} *ops;
	int status = fi_open_ops(domain, "dom_ops_v3", 0, (void **)&ops, NULL);
	return status ?: ops->enable_hybrid_mr_desc(domain, true);
}

// Later headers put data_progress in an anonymous union, which Go cannot name.
void weft_fi_set_progress(struct fi_info *info, int progress) { info->domain_attr->data_progress = progress; }

int weft_fi_progress(const struct fi_info *info) { return info->domain_attr->data_progress; }
