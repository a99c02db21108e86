//go:build linux && cgo

// libfabric opens its sockets, epoll sets and files without close-on-exec, some of them in the middle of
// a poll, and hands few of them out. Setting the flag afterwards would race with every fork. So
// the library's own imports are bound to versions that set it at once. No other code is affected.
#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "binding.h"

static int cloexec_socket(int domain, int type, int protocol) { return socket(domain, type | SOCK_CLOEXEC, protocol); }

static int cloexec_socketpair(int domain, int type, int protocol, int fds[2]) {
	return socketpair(domain, type | SOCK_CLOEXEC, protocol, fds);
}

static int cloexec_accept(int fd, struct sockaddr *addr, socklen_t *size) { return accept4(fd, addr, size, SOCK_CLOEXEC); }

static int cloexec_epoll_create(int size) {
	(void)size;
	return epoll_create1(EPOLL_CLOEXEC);
}

static int cloexec_eventfd(unsigned value, int flags) { return eventfd(value, flags | EFD_CLOEXEC); }

static int cloexec_pipe(int fds[2]) { return pipe2(fds, O_CLOEXEC); }

static int cloexec_open(const char *path, int flags, ...) {
	va_list rest;
	va_start(rest, flags);
	mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
	va_end(rest);
	return open(path, flags | O_CLOEXEC, mode);
}

static FILE *cloexec_fopen(const char *path, const char *mode) {
	char extended[16];
	snprintf(extended, sizeof extended, "%se", mode);
	return fopen(path, extended);
}

static void *replacement_of(const char *name) {
	if (strcmp(name, "socket") == 0) return cloexec_socket;
	if (strcmp(name, "socketpair") == 0) return cloexec_socketpair;
	if (strcmp(name, "accept") == 0) return cloexec_accept;
	if (strcmp(name, "epoll_create") == 0) return cloexec_epoll_create;
	if (strcmp(name, "eventfd") == 0) return cloexec_eventfd;
	if (strcmp(name, "pipe") == 0) return cloexec_pipe;
	if (strcmp(name, "open") == 0) return cloexec_open;
	if (strcmp(name, "fopen") == 0) return cloexec_fopen;
	return NULL;
}

static const ElfW(Phdr) *segment(const struct dl_phdr_info *object, uint32_t type) {
	for (int i = 0; i < object->dlpi_phnum; i++)
		if (object->dlpi_phdr[i].p_type == type) return &object->dlpi_phdr[i];
	return NULL;
}

// Returns 0 if the object's dynamic section has no such entry.
static uintptr_t dynamic_value(const struct dl_phdr_info *object, int tag) {
	const ElfW(Dyn) *entry = (void *)(object->dlpi_addr + segment(object, PT_DYNAMIC)->p_vaddr);
	while (entry->d_tag != tag && entry->d_tag != DT_NULL) entry++;
	return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

// Some loaders make these addresses absolute, and others leave them relative.
static const void *dynamic_table(const struct dl_phdr_info *object, int tag) {
	uintptr_t address = dynamic_value(object, tag);
	return (void *)(address < object->dlpi_addr ? object->dlpi_addr + address : address);
}

// The loader has made the whole pages of the RELRO segment read-only.
static void store(const struct dl_phdr_info *object, void **slot, void *function) {
	const ElfW(Phdr) *relro = segment(object, PT_GNU_RELRO);
	uintptr_t page_size = getpagesize(), page = (uintptr_t)slot & -page_size;
	uintptr_t start = relro ? object->dlpi_addr + relro->p_vaddr : 0, end = relro ? start + relro->p_memsz : 0;
	bool read_only = page >= (start & -page_size) && page < (end & -page_size);
	if (read_only && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE) != 0) return;
	__atomic_store_n(slot, function, __ATOMIC_RELAXED);
	if (read_only) mprotect((void *)page, page_size, PROT_READ);
}

static void rebind(const struct dl_phdr_info *object, int table_tag, int size_tag) {
	const Elf64_Sym *symbols = dynamic_table(object, DT_SYMTAB);
	const char *names = dynamic_table(object, DT_STRTAB);
	const Elf64_Rela *relocations = dynamic_table(object, table_tag);
	for (size_t i = 0, count = dynamic_value(object, size_tag) / sizeof *relocations; i < count; i++) {
		void *function = replacement_of(names + symbols[ELF64_R_SYM(relocations[i].r_info)].st_name);
		if (function) store(object, (void **)(object->dlpi_addr + relocations[i].r_offset), function);
	}
}

// A provider that is built apart from the library is named libNAME-fi.so.
static int rebind_if_libfabric(struct dl_phdr_info *object, size_t size, void *data) {
	(void)size, (void)data;
	const char *file = basename(object->dlpi_name);
	if (strstr(file, "libfabric.so") == file || strstr(file, "-fi.so")) {
		rebind(object, DT_JMPREL, DT_PLTRELSZ);
		rebind(object, DT_RELA, DT_RELASZ);
	}
	return 0;
}

void weft_fi_close_on_exec(void) {
	if (sizeof(void *) == 8) dl_iterate_phdr(rebind_if_libfabric, NULL); // 32-bit objects have other tables
}
