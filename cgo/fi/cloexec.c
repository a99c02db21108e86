//go:build linux && cgo

// libfabric opens its sockets, epoll sets and files without close-on-exec, some of them in the middle of
// a poll, and hands few of them out. Setting the flag afterwards would race with every fork. So
// the private copy's imports are bound to versions that set it at once.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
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

void *weft_fi_cloexec_version(const char *name) {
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
