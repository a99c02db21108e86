//go:build linux && cgo

#include <string.h>

#include "ibv.h"

#define ID(handle) ((struct rdma_cm_id *)(handle))

// An identifier's context is the channel that it owns, or NULL while it shares its listener's.
static int open_channel(struct rdma_event_channel **channel, int *fd)
{
	if (!(*channel = REAL(rdma_create_event_channel)()))
		return weft_errno(-1);
	*fd = (*channel)->fd;
	int error = weft_nonblocking(*fd);
	if (error)
		REAL(rdma_destroy_event_channel)(*channel);
	return error;
}

int weft_cm_create(uintptr_t *id, int *fd)
{
	struct rdma_event_channel *channel;
	struct rdma_cm_id *created = NULL;
	int error = open_channel(&channel, fd);
	if (!error && (error = weft_errno(REAL(rdma_create_id)(channel, &created, channel, RDMA_PS_TCP))))
		REAL(rdma_destroy_event_channel)(channel);
	*id = (uintptr_t)created;
	return error;
}

int weft_cm_detach(uintptr_t id, int *fd)
{
	struct rdma_event_channel *channel;
	int error = open_channel(&channel, fd);
	if (error)
		return error;
	if ((error = weft_errno(REAL(rdma_migrate_id)(ID(id), channel))))
		REAL(rdma_destroy_event_channel)(channel);
	else
		ID(id)->context = channel;
	return error;
}

int weft_cm_destroy(uintptr_t id)
{
	struct rdma_event_channel *channel = ID(id)->context;
	int error = weft_errno(REAL(rdma_destroy_id)(ID(id)));
	if (!error && channel)
		REAL(rdma_destroy_event_channel)(channel);
	return error;
}

int weft_cm_listen(uintptr_t id, struct sockaddr_in6 *addr, int backlog)
{
	int error = weft_errno(REAL(rdma_bind_addr)(ID(id), (struct sockaddr *)addr));
	return error ? error : weft_errno(REAL(rdma_listen)(ID(id), backlog));
}

int weft_cm_resolve_addr(uintptr_t id, struct sockaddr_in6 *local, struct sockaddr_in6 *remote, int timeout_ms)
{
	return weft_errno(REAL(rdma_resolve_addr)(ID(id), local->sin6_family ? (struct sockaddr *)local : NULL,
						  (struct sockaddr *)remote, timeout_ms));
}

int weft_cm_resolve_route(uintptr_t id, int timeout_ms)
{
	return weft_errno(REAL(rdma_resolve_route)(ID(id), timeout_ms));
}

// reads is the limit on reads and atomics, inward or outward, that this state sets.
int weft_cm_move_qp(uintptr_t id, uintptr_t qp, int state, uint8_t reads)
{
	struct ibv_qp_attr attr = {.qp_state = state};
	int mask, error = weft_errno(REAL(rdma_init_qp_attr)(ID(id), &attr, &mask));
	attr.max_rd_atomic = attr.max_dest_rd_atomic = reads;
	return error ? error : weft_ibv_modify_qp(qp, &attr, mask);
}

int weft_cm_offer(uintptr_t id, int accept, struct rdma_conn_param *param, const char *data)
{
	struct rdma_conn_param offer = *param;
	offer.private_data = data;
	return weft_errno((accept ? REAL(rdma_accept) : REAL(rdma_connect))(ID(id), &offer));
}

int weft_cm_establish(uintptr_t id)
{
	return weft_errno(REAL(rdma_establish)(ID(id)));
}

int weft_cm_reject(uintptr_t id, const char *data, uint8_t length)
{
	return weft_errno(REAL(rdma_reject)(ID(id), data, length));
}

int weft_cm_disconnect(uintptr_t id)
{
	return weft_errno(REAL(rdma_disconnect)(ID(id)));
}

int weft_cm_next_event(uintptr_t id, struct weft_cm_event *event)
{
	struct rdma_cm_event *e;
	int error = weft_errno(REAL(rdma_get_cm_event)(ID(id)->channel, &e));
	if (error)
		return error;
	event->type = e->event;
	event->status = e->status;
	event->reads_out = e->param.conn.initiator_depth;
	event->reads_in = e->param.conn.responder_resources;
	if (e->param.conn.private_data) {
		event->data_len = e->param.conn.private_data_len;
		memcpy(event->data, e->param.conn.private_data, event->data_len);
	}
	if (e->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		e->id->context = NULL;
		event->request = (uintptr_t)e->id;
	}
	return weft_errno(REAL(rdma_ack_cm_event)(e)); // destroying or moving the id blocks until this
}

const char *weft_cm_query(uintptr_t id, int *port, struct sockaddr_in6 *local, struct sockaddr_in6 *remote)
{
	*port = ID(id)->port_num;
	*local = ID(id)->route.addr.src_sin6;
	*remote = ID(id)->route.addr.dst_sin6;
	return ID(id)->verbs ? ID(id)->verbs->device->name : "";
}
