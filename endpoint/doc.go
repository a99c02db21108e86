// Package endpoint is weft's transport: messages, one-sided transfers and atomics between
// processes, over the best of RDMA, shared memory and TCP that works between them.
//
// [Open] an [Endpoint], then [Endpoint.Listen] or [Endpoint.Dial] as with package net. On a [Conn]:
//
//   - Send and Recv move whole messages of any size, in order.
//   - Put and Get move bytes to and from a peer's [mr.Region], named by an [mr.Remote] that
//     the peer has sent. The peer's program takes no part.
//   - A [Batch] runs many of these at a fraction of the cost of each.
//
// Operations take ordinary slices. When a call returns, for any reason, its slices are the
// caller's again. Every method is safe from any goroutine, and every Close is idempotent
// and bounded.
//
// [Endpoint.ListenStream] and [Endpoint.DialStream] give a net.Conn over the same paths.
package endpoint
