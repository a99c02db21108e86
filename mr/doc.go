// Package mr names memory that peers and network devices can reach.
//
// A [Region] is a range of this process's memory together with the rights that
// peers have to it. Its [Remote] is a small value that can travel in any RPC and
// lets a peer put to or get from that range. Closing the region revokes every
// handle to it. A [Span] is part of a region, and is how memory that cannot be a
// []byte, such as a GPU's, is passed to an operation.
//
// Programs get regions from an endpoint's Alloc and Register, or many small
// buffers from a [Pool]. [Registrar], [Pin] and [Cache] are for programs that use
// package verbs or ofi directly.
package mr
