//go:build linux && cgo

#include <fcntl.h>
#include <poll.h>

#include "ibv.h"

// Once its device is removed an object is already gone, and the kernel answers EIO.
static int destroyed(int result)
{
	int error = weft_errno(result);
	return error == EIO ? 0 : error;
}

int weft_nonblocking(int fd)
{
	return weft_errno(fcntl(fd, F_SETFL, O_NONBLOCK));
}

// weft_pending returns 0 if fd holds an event, and EAGAIN if not. A read alone would
// answer EAGAIN forever after the device was removed; this returns ENODEV then.
int weft_pending(int fd)
{
	struct pollfd p = {.fd = fd, .events = POLLIN};
	while (poll(&p, 1, 0) < 0)
		if (errno != EINTR)
			return errno;
	return p.revents & POLLIN ? 0 : p.revents ? ENODEV : EAGAIN;
}

int weft_ibv_list(struct ibv_device ***list, int *count)
{
	*list = REAL(ibv_get_device_list)(count);
	return *list ? 0 : weft_errno(-1);
}

void weft_ibv_free_list(struct ibv_device **list)
{
	REAL(ibv_free_device_list)(list);
}

int weft_ibv_open(struct ibv_device *device, uintptr_t *context)
{
	struct ibv_context *c = REAL(ibv_open_device)(device);
	int error = weft_made(c, context);
	if (!error && (error = weft_nonblocking(c->async_fd)))
		REAL(ibv_close_device)(c);
	return error;
}

int weft_ibv_close(uintptr_t context)
{
	return destroyed(REAL(ibv_close_device)((struct ibv_context *)context));
}

int weft_ibv_async_fd(uintptr_t context)
{
	return ((struct ibv_context *)context)->async_fd;
}

// The header's inline ibv_query_device_ex and ibv_query_port name real symbols, so they
// cannot be used with a library that is loaded at run time.
int weft_ibv_query_device(uintptr_t context, struct ibv_device *device, struct ibv_device_attr_ex *attr)
{
	struct ibv_context *c = (struct ibv_context *)context;
	struct verbs_context *extended = verbs_get_ctx_op(c, query_device_ex);
	*device = *c->device;
	if (extended && !extended->query_device_ex(c, NULL, attr, sizeof *attr))
		return 0;
	return weft_errno(REAL(ibv_query_device)(c, &attr->orig_attr));
}

int weft_ibv_query_port(uintptr_t context, uint8_t port, struct ibv_port_attr *attr)
{
	return weft_errno(REAL(ibv_query_port)((struct ibv_context *)context, port, (struct _compat_ibv_port_attr *)attr));
}

int weft_ibv_query_gids(uintptr_t context, struct ibv_gid_entry *entries, int *count)
{
	ssize_t n = REAL(_ibv_query_gid_table)((struct ibv_context *)context, entries, *count, 0, sizeof *entries);
	*count = n;
	return n < 0 ? -n : 0;
}

int weft_ibv_next_event(uintptr_t context, int *type, uintptr_t *element)
{
	struct ibv_context *c = (struct ibv_context *)context;
	struct ibv_async_event event = {0};
	int error = weft_pending(c->async_fd);
	if (error || (error = weft_errno(REAL(ibv_get_async_event)(c, &event))))
		return error;
	*type = event.event_type;
	switch (event.event_type) {
	case IBV_EVENT_PORT_ACTIVE ... IBV_EVENT_SM_CHANGE:
	case IBV_EVENT_CLIENT_REREGISTER:
	case IBV_EVENT_GID_CHANGE:
		*element = event.element.port_num;
		break;
	default:
		*element = (uintptr_t)event.element.qp;
	}
	REAL(ibv_ack_async_event)(&event); // destroying the element blocks until this
	return 0;
}

int weft_ibv_alloc_pd(uintptr_t context, uintptr_t *pd)
{
	return weft_made(REAL(ibv_alloc_pd)((struct ibv_context *)context), pd);
}

int weft_ibv_dealloc_pd(uintptr_t pd)
{
	return destroyed(REAL(ibv_dealloc_pd)((struct ibv_pd *)pd));
}

// start is an address, or with dmabuf >= 0 an offset into that descriptor.
int weft_ibv_reg(uintptr_t pd, uint64_t start, size_t length, uint64_t iova, int dmabuf, unsigned access,
		 uintptr_t *mr, uint32_t *lkey, uint32_t *rkey)
{
	struct ibv_pd *p = (struct ibv_pd *)pd;
	struct ibv_mr *m = dmabuf >= 0 ? REAL(ibv_reg_dmabuf_mr)(p, start, length, iova, dmabuf, access)
				       : REAL(ibv_reg_mr_iova2)(p, (void *)(uintptr_t)start, length, iova, access);
	if (m) {
		*lkey = m->lkey;
		*rkey = m->rkey;
	}
	return weft_made(m, mr);
}

int weft_ibv_dereg(uintptr_t mr)
{
	return destroyed(REAL(ibv_dereg_mr)((struct ibv_mr *)mr));
}

int weft_ibv_alloc_mw(uintptr_t pd, int type, uintptr_t *mw, uint32_t *rkey)
{
	struct ibv_mw *m = ibv_alloc_mw((struct ibv_pd *)pd, type);
	if (m)
		*rkey = m->rkey;
	return weft_made(m, mw);
}

int weft_ibv_dealloc_mw(uintptr_t mw)
{
	return destroyed(ibv_dealloc_mw((struct ibv_mw *)mw));
}

int weft_ibv_create_cq(uintptr_t context, int *depth, int *vector, uintptr_t *cq, int *fd)
{
	struct ibv_context *c = (struct ibv_context *)context;
	struct ibv_comp_channel *channel = REAL(ibv_create_comp_channel)(c);
	if (!channel)
		return weft_errno(-1);
	*vector = c->num_comp_vectors > 0 ? *vector % c->num_comp_vectors : 0;
	int error = weft_nonblocking(channel->fd);
	if (error || (error = weft_made(REAL(ibv_create_cq)(c, *depth, NULL, channel, *vector), cq))) {
		REAL(ibv_destroy_comp_channel)(channel);
		return error;
	}
	*depth = ((struct ibv_cq *)*cq)->cqe;
	*fd = channel->fd;
	return 0;
}

int weft_ibv_destroy_cq(uintptr_t cq)
{
	struct ibv_comp_channel *channel = ((struct ibv_cq *)cq)->channel;
	int error = weft_errno(REAL(ibv_destroy_cq)((struct ibv_cq *)cq));
	if (error == EIO)
		channel->refcnt = 0; // the library still counts the queue that the kernel took away
	else if (error)
		return error;
	return destroyed(REAL(ibv_destroy_comp_channel)(channel));
}

int weft_ibv_create_qp(uintptr_t pd, int type, uintptr_t send_cq, uintptr_t recv_cq, uintptr_t srq,
		       struct ibv_qp_cap *cap, uintptr_t *qp, uint32_t *number)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = (struct ibv_cq *)send_cq,
		.recv_cq = (struct ibv_cq *)recv_cq,
		.srq = (struct ibv_srq *)srq,
		.cap = *cap,
		.qp_type = type,
	};
	struct ibv_qp *q = REAL(ibv_create_qp)((struct ibv_pd *)pd, &attr);
	if (q) {
		*cap = attr.cap;
		*number = q->qp_num;
	}
	return weft_made(q, qp);
}

int weft_ibv_modify_qp(uintptr_t qp, struct ibv_qp_attr *attr, int mask)
{
	return weft_errno(REAL(ibv_modify_qp)((struct ibv_qp *)qp, attr, mask));
}

int weft_ibv_qp_state(uintptr_t qp, int *state)
{
	struct ibv_qp_attr attr = {0};
	struct ibv_qp_init_attr init;
	int error = weft_errno(REAL(ibv_query_qp)((struct ibv_qp *)qp, &attr, IBV_QP_STATE, &init));
	*state = attr.qp_state;
	return error;
}

int weft_ibv_destroy_qp(uintptr_t qp)
{
	return destroyed(REAL(ibv_destroy_qp)((struct ibv_qp *)qp));
}

int weft_ibv_create_srq(uintptr_t pd, uint32_t depth, uint32_t buffers, uintptr_t *srq)
{
	struct ibv_srq_init_attr attr = {.attr = {.max_wr = depth, .max_sge = buffers}};
	return weft_made(REAL(ibv_create_srq)((struct ibv_pd *)pd, &attr), srq);
}

int weft_ibv_limit_srq(uintptr_t srq, uint32_t limit)
{
	struct ibv_srq_attr attr = {.srq_limit = limit};
	return weft_errno(REAL(ibv_modify_srq)((struct ibv_srq *)srq, &attr, IBV_SRQ_LIMIT));
}

int weft_ibv_destroy_srq(uintptr_t srq)
{
	return destroyed(REAL(ibv_destroy_srq)((struct ibv_srq *)srq));
}

int weft_ibv_create_ah(uintptr_t pd, struct ibv_ah_attr *attr, uintptr_t *ah)
{
	return weft_made(REAL(ibv_create_ah)((struct ibv_pd *)pd, attr), ah);
}

int weft_ibv_destroy_ah(uintptr_t ah)
{
	return destroyed(REAL(ibv_destroy_ah)((struct ibv_ah *)ah));
}
