// One of two ranks of an MPI job.
#include <mpi.h>
#include <string.h>

#include "neighbour.h"

static int start(void) {
	CHECK(MPI_Init(NULL, NULL) == MPI_SUCCESS);
	return 0;
}

// The buffers are mapped and unmapped each time, which Open MPI reports to its monitor.
static int work(void) {
	enum { SIZE = 1 << 20 };
	static char round;
	int rank;
	char *out = malloc(SIZE), *in = calloc(1, SIZE);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	memset(out, ++round, SIZE);
	CHECK(MPI_Sendrecv(out, SIZE, MPI_BYTE, !rank, 0, in, SIZE, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS);
	CHECK(memcmp(in, out, SIZE) == 0);
	free(out), free(in);
	return 0;
}

static int stop(void) {
	CHECK(MPI_Finalize() == MPI_SUCCESS);
	return 0;
}
