// A provider that is built apart from libfabric. It offers nothing, and its name tells how it was loaded.
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>
#include <string.h>

static int getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints,
		   struct fi_info **info) {
	return -FI_ENODATA;
}

static int fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context) { return -FI_ENODATA; }

static struct fi_provider provider = {.fi_version = FI_VERSION(1, 17), .getinfo = getinfo, .fabric = fabric};

FI_EXT_INI {
	char *monitor = "";
	fi_param_get_str(NULL, "mr_cache_monitor", &monitor);
	provider.name = provider.name ? "shared" : strcmp(monitor, "disabled") == 0 ? "uncached" : "cached";
	return &provider;
}
