//go:build linux && cgo

// Loads a private copy of libfabric.
//
// The library has one memory monitor, one set of cache limits and one reading of its variables for all of
// its users. Open MPI and NCCL want the cache on, and weft needs it off. Whoever withdraws the monitor
// also crashes the domains that others still have. A second copy of the file has its own of each.
//
// RTLD_DEEPBIND would keep the copy's calls within it, but also bypass a malloc that the program has
// replaced. dlmopen would load a second CUDA driver. So the copy's imports are rebound one by one.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "binding.h"

// The shared library is loaded and never called. It brings in what the copy depends on, through
// its own search path, and is what others get when they ask for libfabric by name.
static void *shared_library, *private_library;

static struct variable {
	const char *name;
	char *value;
	struct variable *older;
} *variables;

void weft_fi_set_variable(const char *name, char *value) {
	struct variable *added = malloc(sizeof *added);
	if (!added) abort();
	*added = (struct variable){name, value, variables};
	__atomic_store_n(&variables, added, __ATOMIC_RELEASE);
}

static char *private_getenv(const char *name) {
	for (struct variable *v = __atomic_load_n(&variables, __ATOMIC_ACQUIRE); v; v = v->older)
		if (strcmp(v->name, name) == 0) return *v->value ? v->value : NULL;
	return getenv(name);
}

static struct link_map *map_of(void *handle) {
	struct link_map *map = NULL;
	dlinfo(handle, RTLD_DI_LINKMAP, &map);
	return map;
}

static bool copy_file(const char *path, int to) {
	int from = open(path, O_RDONLY | O_CLOEXEC);
	if (from < 0) return false;
	ssize_t sent;
	while ((sent = sendfile(to, from, NULL, 1 << 30)) > 0 || (sent < 0 && errno == EINTR)) {}
	close(from);
	return sent == 0;
}

static int has_path(struct dl_phdr_info *object, size_t size, void *path) {
	(void)size;
	return strcmp(object->dlpi_name, path) == 0;
}

// The loader knows an object by its path for good, while a descriptor's number is used again. So
// the path is spelled as no other is. It has the process's number since a debugger opens it too.
static void *load_descriptor(int fd) {
	char process[32] = "", path[PATH_MAX];
	if (readlink("/proc/self", process, sizeof process - 1) < 0) return NULL;
	for (int end = sprintf(path, "/proc/%s/fd/", process); end < PATH_MAX - 32;) {
		end += sprintf(path + end, "./");
		sprintf(path + end, "%d", fd);
		if (!dl_iterate_phdr(has_path, path)) return dlopen(path, RTLD_NOW | RTLD_LOCAL);
	}
	return NULL;
}

static void *load_from_memory(const char *path) {
	const unsigned executable = 0x10; // MFD_EXEC, which Linux 6.3 added
	const char *name = basename(path);
	int fd = memfd_create(name, MFD_CLOEXEC | executable);
	if (fd < 0 && (fd = memfd_create(name, MFD_CLOEXEC)) < 0) return NULL;
	void *handle = copy_file(path, fd) ? load_descriptor(fd) : NULL;
	close(fd);
	return handle;
}

// This is for where /proc is missing, or a policy forbids running code from a memfd.
static void *load_from_temporary_file(const char *path) {
	char name[PATH_MAX];
	snprintf(name, sizeof name, "%s/%s.XXXXXX", secure_getenv("TMPDIR") ?: "/tmp", basename(path));
	int fd = mkostemp(name, O_CLOEXEC);
	if (fd < 0) return NULL;
	void *handle = copy_file(path, fd) ? dlopen(name, RTLD_NOW | RTLD_LOCAL) : NULL;
	int cause = errno;
	unlink(name);
	close(fd);
	errno = cause;
	return handle;
}

static void *load_copy(void *original) {
	const char *path = map_of(original)->l_name;
	return load_from_memory(path) ?: load_from_temporary_file(path);
}

// Returns the copy's version of a function that the loader took from the shared library, or else NULL.
static void *private_version(const char *name, void *bound) {
	enum { MINOR_VERSIONS = 64 };
	if (dlsym(shared_library, name) == bound) return dlsym(private_library, name);
	for (int minor = 0; minor < MINOR_VERSIONS; minor++) {
		char version[32];
		sprintf(version, "FABRIC_1.%d", minor);
		if (dlvsym(shared_library, name, version) == bound) return dlvsym(private_library, name, version);
	}
	return NULL;
}

static void *private_dlopen(const char *name, int flags);

static void *resolve(const char *name, void *bound) {
	if (strcmp(name, "getenv") == 0) return private_getenv;
	if (strcmp(name, "dlopen") == 0) return private_dlopen;
	return strstr(name, "fi_") == name ? private_version(name, bound) : weft_fi_cloexec_version(name);
}

// The loader searches the folders that the caller's file names, and the caller is now this program.
static void *open_for_shared_library(const char *name, int flags) {
	void *handle = dlopen(name, flags);
	if (handle || !name || strchr(name, '/')) return handle;
	Dl_serinfo size, *search;
	if (dlinfo(shared_library, RTLD_DI_SERINFOSIZE, &size) == 0 && (search = malloc(size.dls_size))) {
		*search = size;
		dlinfo(shared_library, RTLD_DI_SERINFO, search);
		const Dl_serpath *folders = search->dls_serpath;
		for (unsigned i = 0; i < search->dls_cnt && !handle; i++) {
			char path[PATH_MAX];
			snprintf(path, sizeof path, "%s/%s", folders[i].dls_name, name);
			if (access(path, F_OK) == 0) handle = dlopen(path, flags);
		}
		free(search);
	}
	return handle ?: dlopen(name, flags); // for dlerror to tell why
}

// A provider that is built apart from the library is named libNAME-fi.so. It has state of its own too.
static void *private_dlopen(const char *name, int flags) {
	void *handle = open_for_shared_library(name, flags);
	if (!handle || !name || !strstr(basename(name), "-fi.so")) return handle;
	if ((handle = load_copy(handle))) weft_fi_rebind(map_of(handle)->l_addr, resolve);
	return handle;
}

// The library has an unload destructor that is unsafe while threads run, so neither is ever closed.
void *weft_fi_open_private(char **complaint) {
	if (!(shared_library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL))) {
		*complaint = strdup(dlerror());
	} else if ((private_library = load_copy(shared_library))) {
		weft_fi_rebind(map_of(private_library)->l_addr, resolve);
	} else {
		const char *cause = strerror(errno);
		if (asprintf(complaint, "cannot load a private copy of %s from a memfd or from TMPDIR: %s",
			     map_of(shared_library)->l_name, dlerror() ?: cause) < 0)
			abort();
	}
	return private_library;
}
