// Package memory tests the registration cache on RDMA devices, which really pin
// pages: there a stale entry sends old bytes, and the locked-memory limit applies.
package memory
