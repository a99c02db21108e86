//go:build linux && cgo

#include <dlfcn.h>
#include <stdint.h>

typedef uintptr_t word;
typedef int (*function)(word, word, word, word, word, word, word, word, word, word, word);

// Calls a function of the driver whose arguments are all integers or pointers, within
// context unless that is zero. Returns -1 if there is no such function.
int weft_cudatest_call(word context, const char *name, const word *a) {
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
	function called = library ? dlsym(library, name) : 0;
	if (!called) return -1;
	int (*push)(word) = dlsym(library, "cuCtxPushCurrent_v2"), (*pop)(word *) = dlsym(library, "cuCtxPopCurrent_v2");
	if (context) push(context);
	int result = called(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10]);
	if (context) pop(&context);
	return result;
}
