//go:build linux && cgo

#define _GNU_SOURCE
#include <dlfcn.h>

#include "ibv.h"

struct weft_ibv_table weft_ibv;

#define RESOLVE(symbol, version)                              \
	if (!(REAL(symbol) = dlvsym(library, #symbol, version))) \
		return dlerror();

const char *weft_ibv_load(void)
{
	void *library = dlopen("libibverbs.so.1", RTLD_NOW);
	if (!library)
		return dlerror();
	WEFT_IBV_SYMBOLS(RESOLVE)
	return NULL;
}

const char *weft_cm_load(void)
{
	void *library = dlopen("librdmacm.so.1", RTLD_NOW);
	if (!library)
		return dlerror();
	WEFT_CM_SYMBOLS(RESOLVE)
	return NULL;
}
