// Package verbs is ibverbs and the RDMA connection manager in Go, for programs that
// bring their own protocol. Others want package endpoint.
//
// # Objects
//
// A [Device] gives protection domains ([PD]) and completion queues ([CQ]). A domain gives
// memory regions ([Region]) and queue pairs ([QP]). Work is posted to a queue pair as a
// slice of requests, and its results are read from a completion queue as a slice of
// completions. Either takes one call into C, and allocates nothing.
//
// Two reliable queue pairs are joined by swapping [Peer] values by any means and calling
// [QP.Connect], or by IP address through the connection manager: see [Listen] and [Resolve].
//
// # Who owns a buffer
//
// The device owns the memory of a request from the post until its completion, or that of
// a later request on the same send queue, has been polled. Nothing cancels a request. A
// context only ends the wait; [QP.Fail] and [QP.Close] stop all of a queue pair's work.
//
// # Closing
//
// Every method is safe from any goroutine. Close is idempotent and wakes waiters, and later
// calls fail with [net.ErrClosed]. Objects may be closed in any order: one that others depend
// on is freed with the last of them. The garbage collector closes nothing.
//
// The C libraries are loaded on first use. Where they are absent, or without cgo or Linux,
// the first call fails with an error that matches [errors.ErrUnsupported].
package verbs
