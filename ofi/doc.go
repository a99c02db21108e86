// Package ofi is libfabric's object model in safe Go, for programs that write their own
// protocol. Package endpoint is the ready-made transport on top of it.
//
// [Discover] finds an [Info] that meets a [Query]. From it come a [Fabric] and a [Domain],
// and from the domain the objects that move data:
//
//	Fabric ─┬─ EQ ── Listener        connection events, for MSG endpoints
//	        └─ Domain ─┬─ AV         peers' addresses, for the other endpoints
//	                   ├─ CQ         completions
//	                   ├─ Counter
//	                   ├─ Region     registered memory
//	                   └─ Endpoint
//
// Posting an operation never blocks. It is either refused, with [ErrAgain] if the only
// trouble is a full queue, or it yields exactly one [Completion] with the ID that it was
// given. Its buffers belong to the provider until then, or until its endpoint is closed.
// Software providers move data only while their queue is polled or awaited, on the
// target of a Read or Write too.
//
// Every method is safe from any goroutine. Every Close is idempotent, in any order: an
// object that is closed before its children refuses further calls with [ErrClosed] and
// is freed with the last of them.
//
// The library is loaded by the first call that needs it. Where it is missing, or without
// cgo, that call fails with an error that matches errors.ErrUnsupported.
package ofi
