// A neighbour is another user of libfabric in the test's process, put there by LD_PRELOAD. Its thread
// reads one letter at a time from a socket, does that step, and answers with the line that failed, or 0.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define CHECK(condition) \
	if (!(condition)) return __LINE__

enum { TEST_SOCKET = 200 };

static int start(void), work(void), stop(void);

static void *serve(void *socket) {
	char step;
	while (read((intptr_t)socket, &step, 1) == 1) {
		int32_t line = step == 's' ? start() : step == 'w' ? work() : stop();
		if (write((intptr_t)socket, &line, sizeof line) != sizeof line) break;
	}
	return NULL;
}

__attribute__((constructor)) static void begin(void) {
	int ends[2];
	pthread_t thread;
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || dup2(ends[0], TEST_SOCKET) < 0 ||
	    pthread_create(&thread, NULL, serve, (void *)(intptr_t)ends[1]))
		abort();
}
