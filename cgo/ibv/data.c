//go:build linux && cgo

// The batch loops: each serves a whole slice of records in one call from Go.
#include <endian.h>

#include "ibv.h"

enum {
	CHAIN = 64,	  // records converted for one ring of the doorbell
	MAX_BUFFERS = 32, // in one request
};

// A chain's last request may start at CHAIN-1 and run on for MAX_BUFFERS records.
struct buffers {
	struct ibv_sge list[CHAIN + MAX_BUFFERS];
	int used;
};

// add_buffer returns how many buffers it added. Some devices take a length of zero for
// 2 GiB, so an empty buffer is left out.
static inline int add_buffer(struct buffers *b, const struct ibv_sge *buffer)
{
	if (!buffer->length)
		return 0;
	b->list[b->used++] = *buffer;
	return 1;
}

// valid_flags returns the flags that an opcode takes. Devices do not all ignore the others.
static inline unsigned valid_flags(int opcode)
{
	const unsigned always = IBV_SEND_FENCE | IBV_SEND_SIGNALED;
	switch (opcode) {
	case IBV_WR_SEND:
	case IBV_WR_SEND_WITH_IMM:
	case IBV_WR_SEND_WITH_INV:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return always | IBV_SEND_INLINE | IBV_SEND_SOLICITED;
	case IBV_WR_RDMA_WRITE:
		return always | IBV_SEND_INLINE;
	}
	return always;
}

// describe fills in all but the buffers, and returns 0 for an opcode that it does not know.
static inline int describe(struct ibv_send_wr *wr, const struct weft_send *r)
{
	wr->wr_id = r->id;
	wr->opcode = r->opcode;
	wr->send_flags = r->flags & valid_flags(r->opcode);
	wr->imm_data = htobe32(r->imm);
	switch (r->opcode) {
	case IBV_WR_RDMA_READ:
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		wr->wr.rdma.remote_addr = r->remote_addr;
		wr->wr.rdma.rkey = r->remote_key;
		return 1;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		wr->wr.atomic.remote_addr = r->remote_addr;
		wr->wr.atomic.rkey = r->remote_key;
		wr->wr.atomic.compare_add = r->operand;
		wr->wr.atomic.swap = r->swap;
		return 1;
	case IBV_WR_LOCAL_INV:
	case IBV_WR_SEND_WITH_INV:
		wr->invalidate_rkey = r->remote_key;
		return 1;
	}
	return r->opcode == IBV_WR_SEND || r->opcode == IBV_WR_SEND_WITH_IMM;
}

struct weft_posted weft_ibv_post_send(uintptr_t qp, const struct weft_send *records, int count, uintptr_t ah,
				      uint32_t peer_qp, uint32_t qkey)
{
	struct ibv_send_wr chain[CHAIN];
	int starts[CHAIN], next = 0, error = 0;
	struct buffers buffers;

	while (next < count && !error) {
		int n = 0;
		buffers.used = 0;
		for (int limit = next + CHAIN; next < count && next < limit; n++) {
			struct ibv_send_wr *wr = &chain[n];
			int last = next;
			while (last < count && records[last].flags & WEFT_MORE)
				last++;
			if (last == count || last - next >= MAX_BUFFERS || !describe(wr, &records[next]) ||
			    (ah && wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_SEND_WITH_IMM)) {
				error = EINVAL;
				break;
			}
			if (ah) {
				wr->send_flags &= ~IBV_SEND_FENCE;
				wr->wr.ud.ah = (struct ibv_ah *)ah;
				wr->wr.ud.remote_qpn = peer_qp;
				wr->wr.ud.remote_qkey = qkey;
			}
			wr->next = wr + 1;
			wr->sg_list = &buffers.list[buffers.used];
			wr->num_sge = 0;
			for (starts[n] = next; next <= last; next++)
				wr->num_sge += add_buffer(&buffers, &records[next].local);
		}
		if (!n)
			break;
		chain[n - 1].next = NULL;
		struct ibv_send_wr *refused = NULL;
		int result = ibv_post_send((struct ibv_qp *)qp, chain, &refused);
		if (result) // with none refused, all are queued and the doorbell failed
			return (struct weft_posted){refused ? starts[refused - chain] : next, weft_errno(result)};
	}
	return (struct weft_posted){next, error};
}

struct weft_posted weft_ibv_post_recv(uintptr_t qp, uintptr_t srq, const struct weft_recv *records, int count)
{
	struct ibv_recv_wr chain[CHAIN];
	int starts[CHAIN], next = 0, error = 0;
	struct buffers buffers;

	while (next < count && !error) {
		int n = 0;
		buffers.used = 0;
		for (int limit = next + CHAIN; next < count && next < limit; n++) {
			struct ibv_recv_wr *wr = &chain[n];
			int last = next;
			while (last < count && records[last].more)
				last++;
			if (last == count || last - next >= MAX_BUFFERS) {
				error = EINVAL;
				break;
			}
			*wr = (struct ibv_recv_wr){records[next].id, wr + 1, &buffers.list[buffers.used], 0};
			for (starts[n] = next; next <= last; next++)
				wr->num_sge += add_buffer(&buffers, &records[next].local);
		}
		if (!n)
			break;
		chain[n - 1].next = NULL;
		struct ibv_recv_wr *refused = chain;
		int result = srq ? ibv_post_srq_recv((struct ibv_srq *)srq, chain, &refused)
				 : ibv_post_recv((struct ibv_qp *)qp, chain, &refused);
		if (result)
			return (struct weft_posted){refused ? starts[refused - chain] : 0, weft_errno(result)};
	}
	return (struct weft_posted){next, error};
}

// *rkey is the key to give a type 2 window, and comes back as the window's new key.
int weft_ibv_bind(uintptr_t qp, uintptr_t mw, uint64_t id, uintptr_t mr, uint64_t addr, uint64_t length,
		  unsigned access, uint32_t *rkey)
{
	struct ibv_mw *window = (struct ibv_mw *)mw;
	struct ibv_mw_bind_info info = {(struct ibv_mr *)mr, addr, length, access};
	if (window->type == IBV_MW_TYPE_1) {
		struct ibv_mw_bind bind = {id, IBV_SEND_SIGNALED, info};
		int error = weft_errno(ibv_bind_mw((struct ibv_qp *)qp, window, &bind));
		*rkey = window->rkey;
		return error;
	}
	struct ibv_send_wr *refused, wr = {
		.wr_id = id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = IBV_SEND_SIGNALED,
		.bind_mw = {window, *rkey, info},
	};
	return weft_errno(ibv_post_send((struct ibv_qp *)qp, &wr, &refused));
}

int weft_ibv_poll(uintptr_t cq, struct ibv_wc *completions, int count)
{
	int n = ibv_poll_cq((struct ibv_cq *)cq, count, completions);
	for (int i = 0; i < n; i++)
		if (completions[i].wc_flags & IBV_WC_WITH_IMM)
			completions[i].imm_data = be32toh(completions[i].imm_data);
	return n < 0 ? -EIO : n;
}

int weft_ibv_arm(uintptr_t cq)
{
	struct ibv_cq *queue = (struct ibv_cq *)cq, *source;
	void *unused;
	int error;
	while (!(error = weft_pending(queue->channel->fd)) &&
	       !(error = weft_errno(REAL(ibv_get_cq_event)(queue->channel, &source, &unused))))
		REAL(ibv_ack_cq_events)(source, 1); // destroying the queue blocks until this
	return error == EAGAIN ? weft_errno(ibv_req_notify_cq(queue, 0)) : error;
}
