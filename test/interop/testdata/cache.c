// A library that exports a monitor, and counts on libfabric's registration cache where PROVIDER has one.
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_ext.h>
#include <string.h>

#include "neighbour.h"

static struct fid_fabric *fabric;
static struct fid_domain *domain;
static int hits;

static int start_monitor(struct fid_mem_monitor *monitor) { return 0; }
static void stop_monitor(struct fid_mem_monitor *monitor) {}
static int subscribe(struct fid_mem_monitor *monitor, const void *addr, size_t len) { return 0; }
static void unsubscribe(struct fid_mem_monitor *monitor, const void *addr, size_t len) {}
static bool valid(struct fid_mem_monitor *monitor, const void *addr, size_t len) { return ++hits; }

static struct fi_ops_mem_monitor callbacks = {sizeof callbacks, start_monitor, stop_monitor, subscribe, unsubscribe, valid};
static struct fid_mem_monitor monitor = {.fid.fclass = FI_CLASS_MEM_MONITOR, .export_ops = &callbacks};

static int start(void) {
	struct fid *cache;
	struct fi_info *hints = fi_allocinfo(), *info;
	hints->fabric_attr->prov_name = strdup(PROVIDER);
	hints->ep_attr->type = FI_EP_MSG;
	hints->mode = FI_RX_CQ_DATA;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info) == 0);
	CHECK(fi_open(FI_VERSION(1, 17), "mr_cache", NULL, 0, 0, &cache, NULL) == 0);
	CHECK(fi_import_fid(cache, &monitor.fid, 0) == 0 && fi_close(cache) == 0);
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL) == 0 && fi_domain(fabric, info, &domain, NULL) == 0);
	fi_freeinfo(hints), fi_freeinfo(info);
	return 0;
}

static int work(void) {
	static char buffer[4096];
	hits = 0;
	for (int i = 0; i < 2; i++) {
		struct fid_mr *mr;
		CHECK(fi_mr_reg(domain, buffer, sizeof buffer, FI_SEND, 0, 1, 0, &mr, NULL) == 0 && fi_close(&mr->fid) == 0);
	}
	CHECK(hits > 0 || strcmp(PROVIDER, "verbs") != 0);
	return 0;
}

static int stop(void) {
	CHECK(fi_close(&domain->fid) == 0 && fi_close(&fabric->fid) == 0 && fi_close(&monitor.fid) == 0);
	return 0;
}
