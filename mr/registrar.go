package mr

// A Registrar registers memory with one network device. Protection domains of
// package verbs and domains of package ofi provide one. It must be comparable
// and safe from any goroutine.
type Registrar interface {
	// RegisterMemory grants exactly access to m. It keeps Go memory pinned until
	// the registration is closed. An error that matches syscall.ENOMEM means that
	// the locked-memory limit is reached.
	RegisterMemory(m Memory, access Access) (Registration, error)
}

// A Registration is memory that one device can reach.
type Registration interface {
	// Keys returns what operations need to name the memory.
	Keys() Keys
	// Close revokes the keys. It is idempotent.
	Close() error
}

// Keys name registered memory to a device.
type Keys struct {
	Local  uint64 // ibverbs' lkey, or libfabric's descriptor
	Remote uint64 // the key that a peer presents
	Base   uint64 // the address that a peer uses for the first byte
}

// Memory is a range to register: Host, or GPU when that is not nil.
type Memory struct {
	Host []byte
	GPU  *GPUMemory
}

// GPUMemory is a range of a GPU's memory as a network device needs it.
type GPUMemory struct {
	Ordinal int     // the CUDA device
	BusID   string  // its PCI address, such as 0000:1B:00.0; empty if unknown
	Addr    uintptr // the device pointer
	Len     int
	// DMABuf is a dmabuf descriptor that covers the range from DMABufOffset on, or
	// -1 where the driver exports none. It stays the region's.
	DMABuf       int
	DMABufOffset uint64
}
