// A test double of libcuda.so.1 with two GPUs.
//
// Like the real driver, it copies on threads of its own some time after the call, runs a
// batch in an order of its own, and hands out device pointers that the CPU cannot follow.
// Unlike it, it aborts on misuse: a wrong current context, a stream or event on another
// thread than its maker, a copy of memory that is not page-locked or is freed meanwhile.
//
// -DOLD_DRIVER leaves out the calls that came after CUDA 11.0, and -DNO_GPU the GPUs.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { GPUS = 2, HOST = -1, PAGE = 4096, GRANULE = 2 << 20 };
enum { OK, INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE = 100, INVALID_DEVICE, NOT_FOUND = 500, NOT_READY = 600, NOT_SUPPORTED = 801, LAUNCH_FAILED = 719 };
static const size_t capacity = 1ul << 30;

typedef struct context {
	int references;
	size_t used;
} context;

// GPU memory, or host memory that is page-locked.
typedef struct block {
	struct block *next;
	int gpu, copies;
	unsigned sync_memops;
	bool reserved;
	uintptr_t start;
	size_t size, mapped, granule;
	char *bytes;
} block;

typedef struct job {
	struct job *next;
	block *to_block, *from_block; // from_block is NULL to clear
	char *to, *from;
	size_t size;
} job;

typedef struct stream {
	int gpu;
	pthread_t maker, runner;
	job *first, **last;
	uint64_t queued, finished;
	bool closed;
} stream;

typedef struct event {
	int gpu;
	pthread_t maker;
	stream *stream;
	uint64_t position;
} event;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static context contexts[GPUS];
static block *blocks;
static __thread context *current, *pushed;

// What tests read and set, in the order of package double's constants.
enum { CONTEXTS, ALLOCATIONS, LOCKED_BYTES, STREAMS, EVENTS, CALLS, COPIES, STALL, FAIL_CALLS, FAIL_EVENTS, FAIL_LOCKS, VARIABLES };
static int64_t variables[VARIABLES];

static void unlock(int *unused) { pthread_mutex_unlock(&mutex); }
#define LOCKED __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&mutex)
#define REQUIRE(condition) ((condition) ? (void)0 : misuse(__func__, #condition))

static void misuse(const char *function, const char *condition) {
	fprintf(stderr, "libcuda double: %s requires %s\n", function, condition);
	abort();
}

int double_get(int variable, int64_t *value) {
	LOCKED;
	*value = variables[variable];
	return OK;
}

int double_set(int variable, int64_t value) {
	LOCKED;
	variables[variable] = value;
	return pthread_cond_broadcast(&changed);
}

// Devices and contexts

#ifdef NO_GPU
int cuInit(unsigned flags) { return NO_DEVICE; }
#else
int cuInit(unsigned flags) { return OK; }
#endif

int cuGetErrorString(int result, const char **text) {
	*text = result == OUT_OF_MEMORY ? "out of memory" : result == NO_DEVICE ? "no GPU is detected" : "the call failed";
	return OK;
}

int cuDeviceGetCount(int *count) { return *count = GPUS, OK; }
int cuDeviceGetPCIBusId(char *text, int size, int device) { return snprintf(text, size, "FFFF:%02X:00.0", device), OK; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, ordinal >= 0 && ordinal < GPUS ? OK : INVALID_DEVICE; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { return *value = attribute == 124 && device == 0, OK; }

int cuDevicePrimaryCtxRetain(context **c, int device) {
	LOCKED;
	*c = &contexts[device];
	(*c)->references++, variables[CONTEXTS]++;
	return OK;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
	LOCKED;
	REQUIRE(contexts[device].references > 0);
	variables[CONTEXTS]--;
	REQUIRE(--contexts[device].references > 0 || contexts[device].used == 0);
	return OK;
}

int cuCtxSetCurrent(context *c) { return current = c, OK; }
int cuCtxGetCurrent(context **c) { return *c = current, OK; }
int cuCtxPushCurrent_v2(context *c) { return pushed = current, current = c, OK; }
int cuCtxPopCurrent_v2(context **c) { return *c = current, current = pushed, OK; }

static int current_gpu(void) {
	REQUIRE(current && current->references > 0);
	return current - contexts;
}

// Memory

static block *find(uintptr_t address) {
	block *b = blocks;
	while (b && address - b->start >= b->size) b = b->next;
	return b;
}

static void add(block b) {
	b.next = blocks;
	blocks = memcpy(malloc(sizeof b), &b, sizeof b);
}

static block drop(uintptr_t address) {
	block *b = find(address), **link = &blocks;
	REQUIRE(b && b->start == address && b->copies == 0);
	while (*link != b) link = &(*link)->next;
	*link = b->next;
	block dropped = *b;
	free(b);
	return dropped;
}

static void *map(size_t size, int rights) { return mmap(NULL, size, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0); }

static int allocate(uintptr_t *address, size_t size, size_t mapped, size_t granule) {
	LOCKED;
	int gpu = current_gpu();
	if (size == 0) return INVALID_VALUE;
	if (size > capacity - current->used) return OUT_OF_MEMORY;
	current->used += size, variables[ALLOCATIONS]++;
	*address = (uintptr_t)map(size, PROT_NONE);
	add((block){.gpu = gpu, .start = *address, .size = size, .mapped = mapped, .granule = granule, .reserved = !mapped, .bytes = map(size, PROT_READ | PROT_WRITE)});
	memset(blocks->bytes, 0xa5, size < GRANULE ? size : GRANULE); // an earlier owner's data
	return OK;
}

int cuMemAlloc_v2(uintptr_t *address, size_t size) { return allocate(address, size, size, size); }
int cuMemAllocAsync(uintptr_t *address, size_t size, stream *s) { return cuMemAlloc_v2(address, size); }

int cuMemFree_v2(uintptr_t address) {
	LOCKED;
	block b = drop(address);
	REQUIRE(b.gpu == current_gpu());
	current->used -= b.size, variables[ALLOCATIONS]--;
	return munmap((void *)b.start, b.size) | munmap(b.bytes, b.size);
}

// A reserved range is mapped from its start, a granule at a time.
int cuMemAddressReserve(uintptr_t *address, size_t size) { return allocate(address, size, 0, GRANULE); }
int cuMemAddressFree(uintptr_t address) { return cuMemFree_v2(address); }
int cuMemCreate(void) { return OK; }
int cuMemRelease(void) { return OK; }
int cuMemSetAccess(void) { return OK; }
int cuMemUnmap(void) { return OK; }

int cuMemMap(uintptr_t address, size_t size) {
	LOCKED;
	find(address)->mapped += size;
	return OK;
}

int cuPointerGetAttributes(unsigned count, int *attributes, void **answers, uintptr_t address) {
	LOCKED;
	block *b = find(address);
	for (unsigned i = 0; b && i < count; i++) {
		switch (attributes[i]) {
		case 2: *(unsigned *)answers[i] = b->gpu == HOST ? 1 : 2; break;
		case 6: *(unsigned *)answers[i] = b->sync_memops; break;
		case 9: *(int *)answers[i] = b->gpu; break;
		case 11: *(uintptr_t *)answers[i] = b->start; break;
		case 12: *(size_t *)answers[i] = b->size; break;
		default: return INVALID_VALUE;
		}
	}
	return OK;
}

int cuPointerSetAttribute(const unsigned *value, int attribute, uintptr_t address) {
	LOCKED;
	block *b = find(address);
	REQUIRE(attribute == 6 && b && b->gpu == current_gpu());
	return b->reserved ? NOT_SUPPORTED : (b->sync_memops = *value, OK);
}

int cuMemGetAddressRange_v2(uintptr_t *start, size_t *size, uintptr_t address) {
	LOCKED;
	block *b = find(address);
	if (!b || address - b->start >= b->mapped) return NOT_FOUND;
	REQUIRE(b->gpu == current_gpu());
	*start = address - (address - b->start) % b->granule, *size = b->granule;
	return OK;
}

int cuMemHostRegister_v2(uintptr_t address, size_t size, unsigned flags) {
	LOCKED;
	current_gpu();
	REQUIRE(!find(address));
	if (variables[FAIL_LOCKS]) return OUT_OF_MEMORY;
	add((block){.gpu = HOST, .start = address, .size = size, .mapped = size, .bytes = (char *)address});
	variables[LOCKED_BYTES] += size;
	return OK;
}

int cuMemHostUnregister(uintptr_t address) {
	LOCKED;
	current_gpu();
	variables[LOCKED_BYTES] -= drop(address).size;
	return OK;
}

// Streams and events

static void *run(void *argument) {
	stream *s = argument;
	LOCKED;
	for (;;) {
		while (!s->closed && (!s->first || variables[STALL])) pthread_cond_wait(&changed, &mutex);
		if (s->closed) return NULL;
		job *j = s->first;
		pthread_mutex_unlock(&mutex);
		if (s->finished % 16 == 0 || s->queued == s->finished + 1) usleep(50);
		j->from_block ? memcpy(j->to, j->from, j->size) : memset(j->to, 0, j->size);
		pthread_mutex_lock(&mutex);
		j->to_block->copies--;
		if (j->from_block) j->from_block->copies--;
		if (!(s->first = j->next)) s->last = &s->first;
		free(j);
		s->finished++;
		pthread_cond_broadcast(&changed);
	}
}

#define OWNED(object) REQUIRE(object->gpu == current_gpu() && pthread_equal(object->maker, pthread_self()))

int cuStreamCreate(stream **made, unsigned flags) {
	LOCKED;
	REQUIRE(flags == 1); // does not wait for the default stream
	stream *s = *made = calloc(1, sizeof *s);
	*s = (stream){.gpu = current_gpu(), .maker = pthread_self(), .last = &s->first};
	variables[STREAMS]++;
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	REQUIRE(pthread_create(&s->runner, NULL, run, s) == 0);
	return pthread_sigmask(SIG_SETMASK, &before, NULL);
}

int cuStreamDestroy_v2(stream *s) {
	{
		LOCKED;
		OWNED(s);
		REQUIRE(!s->first);
		s->closed = true, variables[STREAMS]--;
		pthread_cond_broadcast(&changed);
	}
	pthread_join(s->runner, NULL);
	free(s);
	return OK;
}

static void await(stream *s, uint64_t position) {
	while (s->finished < position) pthread_cond_wait(&changed, &mutex);
}

int cuStreamSynchronize(stream *s) {
	LOCKED;
	if (!s) return current_gpu(), OK; // what is given to the default stream runs at once
	OWNED(s);
	await(s, s->queued);
	return OK;
}

int cuEventCreate(event **e, unsigned flags) {
	LOCKED;
	*e = malloc(sizeof **e);
	**e = (event){.gpu = current_gpu(), .maker = pthread_self()};
	variables[EVENTS]++;
	return OK;
}

int cuEventDestroy_v2(event *e) {
	LOCKED;
	OWNED(e);
	free(e);
	variables[EVENTS]--;
	return OK;
}

int cuEventRecord(event *e, stream *s) {
	LOCKED;
	OWNED(e), OWNED(s);
	e->stream = s, e->position = s->queued;
	return OK;
}

int cuEventQuery(event *e) {
	LOCKED;
	OWNED(e);
	return variables[FAIL_EVENTS] ? LAUNCH_FAILED : e->stream->finished < e->position ? NOT_READY : OK;
}

int cuEventSynchronize(event *e) {
	LOCKED;
	OWNED(e);
	await(e->stream, e->position);
	return variables[FAIL_EVENTS] ? LAUNCH_FAILED : OK;
}

// Copies

// Returns where the CPU finds a range that is page-locked, or on the current GPU.
static char *reach(uintptr_t address, size_t size, block **found) {
	block *b = *found = find(address);
	REQUIRE(b && size > 0 && address - b->start + size <= b->mapped);
	REQUIRE(b->gpu == HOST || b->gpu == current_gpu());
	return b->bytes + (address - b->start);
}

static void queue(stream *s, uintptr_t to, uintptr_t from, size_t size) {
	OWNED(s);
	job *j = calloc(1, sizeof *j);
	j->size = size, j->to = reach(to, size, &j->to_block), j->to_block->copies++;
	if (from) j->from = reach(from, size, &j->from_block), j->from_block->copies++, variables[COPIES]++;
	*s->last = j, s->last = &j->next, s->queued++;
	pthread_cond_broadcast(&changed);
}

int cuMemsetD8Async(uintptr_t address, unsigned char value, size_t size, stream *s) {
	LOCKED;
	REQUIRE(value == 0);
	return queue(s, address, 0, size), OK;
}

int cuMemcpyAsync(uintptr_t to, uintptr_t from, size_t size, stream *s) {
	LOCKED;
	variables[CALLS]++;
	return variables[FAIL_CALLS] ? LAUNCH_FAILED : (queue(s, to, from, size), OK);
}

#ifndef OLD_DRIVER
int cuMemcpyBatchAsync(uintptr_t *to, uintptr_t *from, size_t *sizes, size_t count, int *attributes, size_t *firsts,
		       size_t attribute_count, size_t *failed, stream *s) {
	LOCKED;
	REQUIRE(attribute_count == 1 && firsts[0] == 0 && attributes[0] == 1);
	variables[CALLS]++;
	while (count--) {
		queue(s, to[count], from[count], sizes[count]);
		if (variables[FAIL_CALLS]) return LAUNCH_FAILED; // with a copy under way
	}
	return OK;
}

int cuMemGetHandleForAddressRange(int *fd, uintptr_t address, size_t size, int type, unsigned long long flags) {
	LOCKED;
	REQUIRE(address % PAGE == 0 && size % PAGE == 0 && type == 1 && find(address)->gpu == current_gpu());
	return ftruncate(*fd = memfd_create("dmabuf", 0), size);
}
#endif

// What a framework calls. None of it waits for another stream.

static int copy_now(char *to, uintptr_t to_gpu, const char *from, uintptr_t from_gpu, size_t size) {
	LOCKED;
	block *unused;
	memcpy(to ?: reach(to_gpu, size, &unused), from ?: reach(from_gpu, size, &unused), size);
	return OK;
}

int cuMemcpyHtoD_v2(uintptr_t to, const char *from, size_t size) { return copy_now(NULL, to, from, 0, size); }
int cuMemcpyDtoH_v2(char *to, uintptr_t from, size_t size) { return copy_now(to, 0, NULL, from, size); }
int cuModuleLoadData(void) { return OK; }
int cuModuleGetFunction(void) { return OK; }
int cuModuleUnload(void) { return OK; }

// The only kernel is copy(to, from, size).
int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared,
		   stream *s, uintptr_t **arguments) {
	return copy_now(NULL, *arguments[0], NULL, *arguments[1], *arguments[2]);
}
