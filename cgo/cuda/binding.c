//go:build linux && cgo && (amd64 || arm64 || ppc64le)

#include "binding.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>

// The driver's constants, which are part of its binary interface.
enum {
	POINTER_MEMORY_TYPE = 2,
	POINTER_SYNC_MEMOPS = 6,
	POINTER_DEVICE_ORDINAL = 9,
	POINTER_RANGE_START = 11,
	POINTER_RANGE_SIZE = 12,
	MEMORY_TYPE_DEVICE = 2,
	DEVICE_DMA_BUF_SUPPORTED = 124,
	HANDLE_TYPE_DMA_BUF = 1,
	HOST_REGISTER_PORTABLE = 1,
	STREAM_NON_BLOCKING = 1,
	EVENT_BLOCKING_SYNC = 1,
	EVENT_DISABLE_TIMING = 2,
	SOURCE_IN_STREAM_ORDER = 1,
	PREFER_COPY_ENGINES = 1,
};

typedef struct {
	int source_order;
	struct {
		int type, id;
	} source_hint, destination_hint;
	unsigned flags;
} copy_attributes;

#define REQUIRED(X)                                                 \
	X(cuInit, unsigned)                                         \
	X(cuGetErrorString, int, const char **)                     \
	X(cuDeviceGetCount, int *)                                  \
	X(cuDeviceGet, int *, int)                                  \
	X(cuDeviceGetPCIBusId, char *, int, int)                    \
	X(cuDeviceGetAttribute, int *, int, int)                    \
	X(cuDevicePrimaryCtxRetain, uintptr_t *, int)               \
	X(cuDevicePrimaryCtxRelease_v2, int)                        \
	X(cuCtxSetCurrent, uintptr_t)                               \
	X(cuMemAlloc_v2, uintptr_t *, size_t)                       \
	X(cuMemFree_v2, uintptr_t)                                  \
	X(cuPointerGetAttributes, unsigned, int *, void **, uintptr_t) \
	X(cuPointerSetAttribute, const void *, int, uintptr_t)      \
	X(cuMemGetAddressRange_v2, uintptr_t *, size_t *, uintptr_t) \
	X(cuMemHostRegister_v2, uintptr_t, size_t, unsigned)        \
	X(cuMemHostUnregister, uintptr_t)                           \
	X(cuStreamCreate, uintptr_t *, unsigned)                    \
	X(cuStreamDestroy_v2, uintptr_t)                            \
	X(cuStreamSynchronize, uintptr_t)                           \
	X(cuMemsetD8Async, uintptr_t, unsigned char, size_t, uintptr_t) \
	X(cuMemcpyAsync, uintptr_t, uintptr_t, size_t, uintptr_t)   \
	X(cuEventCreate, uintptr_t *, unsigned)                     \
	X(cuEventDestroy_v2, uintptr_t)                             \
	X(cuEventRecord, uintptr_t, uintptr_t)                      \
	X(cuEventQuery, uintptr_t)                                  \
	X(cuEventSynchronize, uintptr_t)

// These came with CUDA 11.7 and 12.8.
#define OPTIONAL(X)                                                                      \
	X(cuMemGetHandleForAddressRange, int *, uintptr_t, size_t, int, unsigned long long) \
	X(cuMemcpyBatchAsync, uintptr_t *, uintptr_t *, size_t *, size_t, copy_attributes *, size_t *, size_t, size_t *, uintptr_t)

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
REQUIRED(DECLARE)
OPTIONAL(DECLARE)

static char *complaint(void) { return strdup(dlerror() ?: "a symbol is missing"); }

// Returns NULL, or the loader's complaint for the caller to free. The library runs
// threads of its own, so it is never closed.
char *weft_cuda_load(void) {
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
	if (!library) return complaint();
#define FIND(name, ...) name = dlsym(library, #name);
#define NEED(name, ...) FIND(name) if (!name) return complaint();
	REQUIRED(NEED)
	OPTIONAL(FIND)
	return NULL;
}

int weft_cuda_init(void) { return cuInit(0); }

const char *weft_cuda_describe(int result) {
	const char *text = NULL;
	cuGetErrorString(result, &text);
	return text ?: "unknown error";
}

weft_cuda_value weft_cuda_device_count(void) {
	int count = 0, result = cuDeviceGetCount(&count);
	return (weft_cuda_value){result, count};
}

weft_cuda_value weft_cuda_device(int ordinal) {
	int device = 0, result = cuDeviceGet(&device, ordinal);
	return (weft_cuda_value){result, device};
}

// Calls a function whose first parameter receives its value.
#define VALUE_OF(function, ...)                                  \
	({                                                       \
		weft_cuda_value out = {0};                       \
		out.result = function(&out.value, __VA_ARGS__);  \
		out;                                             \
	})

weft_cuda_value weft_cuda_retain(int device) { return VALUE_OF(cuDevicePrimaryCtxRetain, device); }
int weft_cuda_release(int device) { return cuDevicePrimaryCtxRelease_v2(device); }
int weft_cuda_bus_id(int device, char *text, int size) { return cuDeviceGetPCIBusId(text, size, device); }
int weft_cuda_bind(uintptr_t context) { return cuCtxSetCurrent(context); }

weft_cuda_value weft_cuda_alloc(size_t size) { return VALUE_OF(cuMemAlloc_v2, size); }
int weft_cuda_free(uintptr_t address) { return cuMemFree_v2(address); }

weft_cuda_allocation weft_cuda_locate(uintptr_t address) {
	weft_cuda_allocation found = {0};
	unsigned type = 0;
	int wanted[] = {POINTER_MEMORY_TYPE, POINTER_DEVICE_ORDINAL, POINTER_RANGE_START, POINTER_RANGE_SIZE};
	void *answers[] = {&type, &found.ordinal, &found.start, &found.size};
	found.result = cuPointerGetAttributes(4, wanted, answers, address);
	found.on_gpu = type == MEMORY_TYPE_DEVICE;
	return found;
}

int weft_cuda_sync_memops(uintptr_t address) {
	unsigned on = 1;
	return cuPointerSetAttribute(&on, POINTER_SYNC_MEMOPS, address);
}

weft_cuda_value weft_cuda_mapping_end(uintptr_t address) {
	size_t size = 0;
	weft_cuda_value end = VALUE_OF(cuMemGetAddressRange_v2, &size, address);
	end.value += size;
	return end;
}

// Returns a descriptor, or -1.
int weft_cuda_export(int device, uintptr_t address, size_t size) {
	int supported = 0, fd = -1;
	if (!cuMemGetHandleForAddressRange || cuDeviceGetAttribute(&supported, DEVICE_DMA_BUF_SUPPORTED, device) || !supported ||
	    cuMemGetHandleForAddressRange(&fd, address, size, HANDLE_TYPE_DMA_BUF, 0))
		return -1;
	fcntl(fd, F_SETFD, FD_CLOEXEC);
	return fd;
}

int weft_cuda_lock(uintptr_t address, size_t size) { return cuMemHostRegister_v2(address, size, HOST_REGISTER_PORTABLE); }
int weft_cuda_unlock(uintptr_t address) { return cuMemHostUnregister(address); }

weft_cuda_value weft_cuda_stream_create(void) { return VALUE_OF(cuStreamCreate, STREAM_NON_BLOCKING); }
int weft_cuda_stream_destroy(uintptr_t stream) { return cuStreamDestroy_v2(stream); }
int weft_cuda_stream_wait(uintptr_t stream) { return cuStreamSynchronize(stream); }
int weft_cuda_zero(uintptr_t stream, uintptr_t address, size_t size) { return cuMemsetD8Async(address, 0, size, stream); }

int weft_cuda_copy(uintptr_t stream, uintptr_t *to, uintptr_t *from, uintptr_t *sizes, size_t count, bool any_order) {
	if (any_order && cuMemcpyBatchAsync) {
		copy_attributes attributes = {.source_order = SOURCE_IN_STREAM_ORDER, .flags = PREFER_COPY_ENGINES};
		size_t first = 0, failed;
		return cuMemcpyBatchAsync(to, from, sizes, count, &attributes, &first, 1, &failed, stream);
	}
	int result = 0;
	for (size_t i = 0; i < count && !result; i++) result = cuMemcpyAsync(to[i], from[i], sizes[i], stream);
	return result;
}

weft_cuda_value weft_cuda_event_create(void) { return VALUE_OF(cuEventCreate, EVENT_BLOCKING_SYNC | EVENT_DISABLE_TIMING); }
int weft_cuda_event_destroy(uintptr_t event) { return cuEventDestroy_v2(event); }
int weft_cuda_event_record(uintptr_t event, uintptr_t stream) { return cuEventRecord(event, stream); }
int weft_cuda_event_query(uintptr_t event) { return cuEventQuery(event); }
int weft_cuda_event_wait(uintptr_t event) { return cuEventSynchronize(event); }
