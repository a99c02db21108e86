// The loop of BenchmarkOverhead in plain C: reference WINDOW ROUNDS prints the
// nanoseconds per operation.
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(call) do { if ((call) < 0) { fprintf(stderr, "%s failed\n", #call); exit(1); } } while (0)

struct node {
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	fi_addr_t peer;
	char name[256], buffer[64];
};

static void open_node(struct fi_info *info, struct node *n) {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE, .count = 4}, &n->av, NULL));
	CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_DATA, .size = 1024}, &n->cq, NULL));
	CHECK(fi_endpoint(domain, info, &n->ep, NULL));
	CHECK(fi_ep_bind(n->ep, &n->av->fid, 0));
	CHECK(fi_ep_bind(n->ep, &n->cq->fid, FI_SEND | FI_RECV));
	CHECK(fi_enable(n->ep));
	CHECK(fi_getname(&n->ep->fid, n->name, &(size_t){sizeof n->name}));
}

static void reap(struct node *n, int count) {
	struct fi_cq_data_entry done[64];
	while (count > 0) {
		ssize_t got = fi_cq_read(n->cq, done, count);
		if (got == -FI_EAGAIN) continue;
		CHECK(got);
		count -= got;
	}
}

int main(int argc, char **argv) {
	if (argc != 3) return 2;
	int window = atoi(argv[1]), rounds = atoi(argv[2]);
	struct fi_info *info, *hints = fi_allocinfo();
	hints->caps = FI_MSG;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->fabric_attr->prov_name = strdup("shm");
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	static struct node a, b;
	open_node(info, &a);
	open_node(info, &b);
	CHECK(fi_av_insert(a.av, b.name, 1, &a.peer, 0, NULL));
	CHECK(fi_av_insert(b.av, a.name, 1, &b.peer, 0, NULL));
	CHECK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	while (fi_inject(a.ep, NULL, 0, a.peer) == -FI_EAGAIN) fi_cq_read(b.cq, NULL, 0);
	reap(&b, 1);

	struct timespec start, end;
	clock_gettime(CLOCK_MONOTONIC, &start);
	for (int round = 0; round < rounds; round++) {
		for (int i = 0; i < window; i++) CHECK(fi_recv(b.ep, b.buffer, sizeof b.buffer, NULL, FI_ADDR_UNSPEC, NULL));
		for (int i = 0; i < window; i++) CHECK(fi_send(a.ep, a.buffer, sizeof a.buffer, NULL, a.peer, NULL));
		reap(&b, window);
		reap(&a, window);
	}
	clock_gettime(CLOCK_MONOTONIC, &end);
	printf("%f\n", ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / (2.0 * window * rounds));
	return fi_close(&a.ep->fid) || fi_close(&b.ep->fid);
}
