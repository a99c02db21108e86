// Wrappers over libibverbs and librdmacm. Handles cross as integers, and a function that
// returns int returns 0 or a positive errno.
#ifndef WEFT_IBV_H
#define WEFT_IBV_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdint.h>

// Each entry is X(symbol, version).
#define WEFT_IBV_SYMBOLS(X)                    \
	X(ibv_get_device_list, "IBVERBS_1.1")      \
	X(ibv_free_device_list, "IBVERBS_1.1")     \
	X(ibv_open_device, "IBVERBS_1.1")          \
	X(ibv_close_device, "IBVERBS_1.1")         \
	X(ibv_query_device, "IBVERBS_1.1")         \
	X(ibv_query_port, "IBVERBS_1.1")           \
	X(_ibv_query_gid_table, "IBVERBS_1.11")    \
	X(ibv_get_async_event, "IBVERBS_1.1")      \
	X(ibv_ack_async_event, "IBVERBS_1.1")      \
	X(ibv_alloc_pd, "IBVERBS_1.1")             \
	X(ibv_dealloc_pd, "IBVERBS_1.1")           \
	X(ibv_reg_mr_iova2, "IBVERBS_1.8")         \
	X(ibv_reg_dmabuf_mr, "IBVERBS_1.12")       \
	X(ibv_dereg_mr, "IBVERBS_1.1")             \
	X(ibv_create_comp_channel, "IBVERBS_1.0")  \
	X(ibv_destroy_comp_channel, "IBVERBS_1.0") \
	X(ibv_create_cq, "IBVERBS_1.1")            \
	X(ibv_destroy_cq, "IBVERBS_1.1")           \
	X(ibv_get_cq_event, "IBVERBS_1.1")         \
	X(ibv_ack_cq_events, "IBVERBS_1.1")        \
	X(ibv_create_qp, "IBVERBS_1.1")            \
	X(ibv_modify_qp, "IBVERBS_1.1")            \
	X(ibv_query_qp, "IBVERBS_1.1")             \
	X(ibv_destroy_qp, "IBVERBS_1.1")           \
	X(ibv_create_srq, "IBVERBS_1.1")           \
	X(ibv_modify_srq, "IBVERBS_1.1")           \
	X(ibv_destroy_srq, "IBVERBS_1.1")          \
	X(ibv_create_ah, "IBVERBS_1.1")            \
	X(ibv_destroy_ah, "IBVERBS_1.1")

#define WEFT_CM_SYMBOLS(X)                      \
	X(rdma_create_event_channel, "RDMACM_1.0")  \
	X(rdma_destroy_event_channel, "RDMACM_1.0") \
	X(rdma_create_id, "RDMACM_1.0")             \
	X(rdma_migrate_id, "RDMACM_1.0")            \
	X(rdma_destroy_id, "RDMACM_1.0")            \
	X(rdma_bind_addr, "RDMACM_1.0")             \
	X(rdma_listen, "RDMACM_1.0")                \
	X(rdma_resolve_addr, "RDMACM_1.0")          \
	X(rdma_resolve_route, "RDMACM_1.0")         \
	X(rdma_init_qp_attr, "RDMACM_1.2")          \
	X(rdma_connect, "RDMACM_1.0")               \
	X(rdma_establish, "RDMACM_1.2")             \
	X(rdma_accept, "RDMACM_1.0")                \
	X(rdma_reject, "RDMACM_1.0")                \
	X(rdma_disconnect, "RDMACM_1.0")            \
	X(rdma_get_cm_event, "RDMACM_1.0")          \
	X(rdma_ack_cm_event, "RDMACM_1.0")

#define WEFT_POINTER(symbol, version) __typeof__(symbol) *p_##symbol;
struct weft_ibv_table {
	WEFT_IBV_SYMBOLS(WEFT_POINTER)
	WEFT_CM_SYMBOLS(WEFT_POINTER)
};
extern struct weft_ibv_table weft_ibv;
#define REAL(symbol) (weft_ibv.p_##symbol)

// weft_made stores a constructor's result.
static inline int weft_made(void *object, uintptr_t *handle)
{
	*handle = (uintptr_t)object;
	return object ? 0 : errno ? errno : EIO;
}

// weft_errno accepts all three conventions: errno, -errno, and -1 with errno set.
static inline int weft_errno(int result)
{
	return result == -1 ? (errno ? errno : EIO) : result < 0 ? -result : result;
}

// Set in weft_send.flags when the next record only adds a buffer to this request.
#define WEFT_MORE (1u << 15)

struct weft_send {
	uint64_t id;
	struct ibv_sge local;
	uint64_t remote_addr;
	uint32_t remote_key, unused;
	uint64_t operand, swap;
	uint32_t imm;
	uint16_t flags;
	uint8_t opcode;
};

struct weft_recv {
	uint64_t id;
	struct ibv_sge local;
	uint8_t more;
};

struct weft_posted {
	int count, error;
};

struct weft_cm_event {
	uintptr_t request;
	int type, status;
	uint8_t reads_out, reads_in, data_len, data[255];
};

// load.c. These return NULL, or the loader's message.
const char *weft_ibv_load(void);
const char *weft_cm_load(void);

// objects.c
int weft_ibv_list(struct ibv_device ***list, int *count);
void weft_ibv_free_list(struct ibv_device **list);
int weft_ibv_open(struct ibv_device *device, uintptr_t *context);
int weft_ibv_close(uintptr_t context);
int weft_ibv_async_fd(uintptr_t context);
int weft_ibv_query_device(uintptr_t context, struct ibv_device *device, struct ibv_device_attr_ex *attr);
int weft_ibv_query_port(uintptr_t context, uint8_t port, struct ibv_port_attr *attr);
int weft_ibv_query_gids(uintptr_t context, struct ibv_gid_entry *entries, int *count);
int weft_ibv_next_event(uintptr_t context, int *type, uintptr_t *element);
int weft_ibv_alloc_pd(uintptr_t context, uintptr_t *pd);
int weft_ibv_dealloc_pd(uintptr_t pd);
int weft_ibv_reg(uintptr_t pd, uint64_t start, size_t length, uint64_t iova, int dmabuf, unsigned access,
		 uintptr_t *mr, uint32_t *lkey, uint32_t *rkey);
int weft_ibv_dereg(uintptr_t mr);
int weft_ibv_alloc_mw(uintptr_t pd, int type, uintptr_t *mw, uint32_t *rkey);
int weft_ibv_dealloc_mw(uintptr_t mw);
int weft_ibv_create_cq(uintptr_t context, int *depth, int *vector, uintptr_t *cq, int *fd);
int weft_ibv_destroy_cq(uintptr_t cq);
int weft_ibv_create_qp(uintptr_t pd, int type, uintptr_t send_cq, uintptr_t recv_cq, uintptr_t srq,
		       struct ibv_qp_cap *cap, uintptr_t *qp, uint32_t *number);
int weft_ibv_modify_qp(uintptr_t qp, struct ibv_qp_attr *attr, int mask);
int weft_ibv_qp_state(uintptr_t qp, int *state);
int weft_ibv_destroy_qp(uintptr_t qp);
int weft_ibv_create_srq(uintptr_t pd, uint32_t depth, uint32_t buffers, uintptr_t *srq);
int weft_ibv_limit_srq(uintptr_t srq, uint32_t limit);
int weft_ibv_destroy_srq(uintptr_t srq);
int weft_ibv_create_ah(uintptr_t pd, struct ibv_ah_attr *attr, uintptr_t *ah);
int weft_ibv_destroy_ah(uintptr_t ah);
int weft_nonblocking(int fd);
int weft_pending(int fd);

// data.c
struct weft_posted weft_ibv_post_send(uintptr_t qp, const struct weft_send *records, int count, uintptr_t ah,
				      uint32_t peer_qp, uint32_t qkey);
struct weft_posted weft_ibv_post_recv(uintptr_t qp, uintptr_t srq, const struct weft_recv *records, int count);
int weft_ibv_bind(uintptr_t qp, uintptr_t mw, uint64_t id, uintptr_t mr, uint64_t addr, uint64_t length,
		  unsigned access, uint32_t *rkey);
int weft_ibv_poll(uintptr_t cq, struct ibv_wc *completions, int count); // the count, or -errno
int weft_ibv_arm(uintptr_t cq);

// cm.c
int weft_cm_create(uintptr_t *id, int *fd);
int weft_cm_detach(uintptr_t id, int *fd);
int weft_cm_destroy(uintptr_t id);
int weft_cm_listen(uintptr_t id, struct sockaddr_in6 *addr, int backlog);
int weft_cm_resolve_addr(uintptr_t id, struct sockaddr_in6 *local, struct sockaddr_in6 *remote, int timeout_ms);
int weft_cm_resolve_route(uintptr_t id, int timeout_ms);
int weft_cm_move_qp(uintptr_t id, uintptr_t qp, int state, uint8_t reads);
int weft_cm_offer(uintptr_t id, int accept, struct rdma_conn_param *param, const char *data);
int weft_cm_establish(uintptr_t id);
int weft_cm_reject(uintptr_t id, const char *data, uint8_t length);
int weft_cm_disconnect(uintptr_t id);
int weft_cm_next_event(uintptr_t id, struct weft_cm_event *event);
const char *weft_cm_query(uintptr_t id, int *port, struct sockaddr_in6 *local, struct sockaddr_in6 *remote);

#endif
