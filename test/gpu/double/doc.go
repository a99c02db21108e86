// Package double runs tests against a stand-in for the CUDA driver, which it builds from
// testdata/libcuda.c. Where the host has a GPU they run on that instead, unless
// WEFT_GPU_DOUBLE is set. It needs cgo on Linux.
package double
