package endpoint

import "github.com/weft/weft/mr"

// Alloc returns a region of size zero bytes, which peers may use as access says.
// Its memory lies outside the Go heap and lasts until Region.Close. From 64 KiB on, and with
// RemoteRead, peers on this host map it: see [Config.DisableMapping].
func (e *Endpoint) Alloc(size int, access mr.Access) (*mr.Region, error) {
	region, err := e.table.Alloc(size, access)
	return region.Public(), wrap("alloc", "", err)
}

// Register makes a region of buf, which may be Go's or mapped. It stays the caller's, and
// must stay mapped, and writable if peers may write it, until the region is closed.
// Like Alloc, it pins the memory once for each card, and each counts against RLIMIT_MEMLOCK.
func (e *Endpoint) Register(buf []byte, access mr.Access) (*mr.Region, error) {
	region, err := e.table.Register(buf, access)
	return region.Public(), wrap("register", "", err)
}

// AllocGPU returns a region in the memory of the CUDA device with that ordinal.
// Operations take it as an [mr.Span].
func (e *Endpoint) AllocGPU(ordinal, size int, access mr.Access) (*mr.Region, error) {
	region, err := e.table.AllocGPU(ordinal, size, access)
	return region.Public(), wrap("alloc on GPU", "", err)
}

// RegisterGPU makes a region of size bytes at a CUDA device pointer. The memory stays its
// owner's, and must stay allocated until the region is closed.
func (e *Endpoint) RegisterGPU(pointer uintptr, size int, access mr.Access) (*mr.Region, error) {
	region, err := e.table.RegisterGPU(pointer, size, access)
	return region.Public(), wrap("register on GPU", "", err)
}

// NewPool returns a pool of up to budget bytes from Alloc. Peers may use a buffer as access
// says, through its handle, until it is put back.
func (e *Endpoint) NewPool(budget int, access mr.Access) (*mr.Pool, error) {
	return newPool(budget, func(size int) (*mr.Region, error) {
		region, err := e.table.Reserve(size, access)
		return region.Public(), wrap("alloc", "", err)
	})
}

// NewGPUPool is NewPool over AllocGPU.
func (e *Endpoint) NewGPUPool(ordinal, budget int, access mr.Access) (*mr.Pool, error) {
	return newPool(budget, func(size int) (*mr.Region, error) { return e.AllocGPU(ordinal, size, access) })
}

func newPool(budget int, alloc func(size int) (*mr.Region, error)) (*mr.Pool, error) {
	pool, err := mr.NewPool(alloc, mr.PoolConfig{Budget: budget})
	return pool, wrap("make pool", "", err)
}
