// Each wrapper returns the driver's result. Handles and addresses travel as integers,
// because none of them points into Go's heap.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
	int result;
	uintptr_t value;
} weft_cuda_value;

typedef struct {
	int result, ordinal;
	bool on_gpu;
	uintptr_t start, size;
} weft_cuda_allocation;

char *weft_cuda_load(void);
int weft_cuda_init(void);
const char *weft_cuda_describe(int result);

weft_cuda_value weft_cuda_device_count(void);
weft_cuda_value weft_cuda_device(int ordinal);
weft_cuda_value weft_cuda_retain(int device);
int weft_cuda_release(int device);
int weft_cuda_bus_id(int device, char *text, int size);
int weft_cuda_bind(uintptr_t context);

weft_cuda_value weft_cuda_alloc(size_t size);
int weft_cuda_free(uintptr_t address);
weft_cuda_allocation weft_cuda_locate(uintptr_t address);
int weft_cuda_sync_memops(uintptr_t address);
weft_cuda_value weft_cuda_mapping_end(uintptr_t address);
int weft_cuda_export(int device, uintptr_t address, size_t size);
int weft_cuda_lock(uintptr_t address, size_t size);
int weft_cuda_unlock(uintptr_t address);

weft_cuda_value weft_cuda_stream_create(void);
int weft_cuda_stream_destroy(uintptr_t stream);
int weft_cuda_stream_wait(uintptr_t stream);
int weft_cuda_zero(uintptr_t stream, uintptr_t address, size_t size);
int weft_cuda_copy(uintptr_t stream, uintptr_t *to, uintptr_t *from, uintptr_t *sizes, size_t count, bool any_order);

weft_cuda_value weft_cuda_event_create(void);
int weft_cuda_event_destroy(uintptr_t event);
int weft_cuda_event_record(uintptr_t event, uintptr_t stream);
int weft_cuda_event_query(uintptr_t event);
int weft_cuda_event_wait(uintptr_t event);
