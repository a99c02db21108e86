package mr

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
)

// Owner identifies one [Table]. It is random, so no later process has the same one.
type Owner uint64

// ID identifies a region within its table. It is random, so that it can be
// neither guessed nor met again after the region is closed.
type ID uint64

// A Remote is a small value that names a peer's memory. It can travel in any RPC.
// The zero Remote grants nothing.
type Remote struct {
	owner  Owner
	region ID
	offset int
	length int
	access Access
}

// Len returns the number of bytes that r names.
func (r Remote) Len() int { return r.length }

// Access returns the rights that r grants.
func (r Remote) Access() Access { return r.access }

// Slice returns a handle to length bytes at offset within r. If they do not lie
// within r, every operation on the result fails with [ErrAccess].
func (r Remote) Slice(offset, length int) Remote {
	if !within(offset, length, r.length) {
		return Remote{}
	}
	r.offset += offset
	r.length = length
	return r
}

func within(offset, length, size int) bool {
	return offset >= 0 && length >= 0 && offset <= size && length <= size-offset
}

// Locate tells a transport where the first length bytes of r lie, provided that
// they belong to owner and that r grants want. Its errors match [ErrAccess].
func (r *Remote) Locate(owner Owner, length int, want Access) (region ID, offset int, err error) {
	if r.owner != owner || length > r.length || !r.access.Allows(want) {
		return 0, 0, r.refusal(owner, length, want)
	}
	return r.region, r.offset, nil
}

func (r *Remote) refusal(owner Owner, length int, want Access) error {
	switch {
	case r.owner == 0:
		return fmt.Errorf("%w: the handle is empty, or was sliced out of range", ErrAccess)
	case r.owner != owner:
		return fmt.Errorf("%w: the handle is not this peer's: it is from another endpoint or an earlier process", ErrAccess)
	case length > r.length:
		return fmt.Errorf("%w: %d bytes do not fit a handle of %d", ErrAccess, length, r.length)
	default:
		return fmt.Errorf("%w: %v is needed, and the handle's rights are %v", ErrAccess, want, r.access)
	}
}

// String describes r without revealing what would grant access.
func (r Remote) String() string {
	return fmt.Sprintf("remote(%d bytes at %d, %v)", r.length, r.offset, r.access)
}

// RemoteSize is the length of a marshalled [Remote].
const RemoteSize = 2 + 4*8 + crc32.Size

const remoteVersion = 1

var little = binary.LittleEndian

// AppendBinary appends the [RemoteSize] bytes of r to b. It never fails.
func (r Remote) AppendBinary(b []byte) ([]byte, error) {
	start := len(b)
	b = append(b, remoteVersion, byte(r.access))
	for _, word := range [...]uint64{uint64(r.owner), uint64(r.region), uint64(r.offset), uint64(r.length)} {
		b = little.AppendUint64(b, word)
	}
	return little.AppendUint32(b, crc32.ChecksumIEEE(b[start:])), nil
}

// MarshalBinary returns the [RemoteSize] bytes of r. It never fails.
func (r Remote) MarshalBinary() ([]byte, error) {
	return r.AppendBinary(make([]byte, 0, RemoteSize))
}

// UnmarshalBinary reads what MarshalBinary wrote. After an error r grants nothing.
func (r *Remote) UnmarshalBinary(data []byte) error {
	*r = Remote{}
	const checked = RemoteSize - crc32.Size
	switch {
	case len(data) > 0 && data[0] != remoteVersion:
		return fmt.Errorf("mr: handle of version %d, and this program reads version %d: run the same release of weft on both sides", data[0], remoteVersion)
	case len(data) != RemoteSize:
		return fmt.Errorf("mr: handle of %d bytes, want %d", len(data), RemoteSize)
	case little.Uint32(data[checked:]) != crc32.ChecksumIEEE(data[:checked]):
		return errors.New("mr: handle is damaged: its checksum does not match")
	}
	access, offset, length := Access(data[1]), little.Uint64(data[18:]), little.Uint64(data[26:])
	if !allAccess.Allows(access) || offset > math.MaxInt || length > math.MaxInt-offset {
		return errors.New("mr: handle is damaged: its rights or range are impossible")
	}
	*r = Remote{Owner(little.Uint64(data[2:])), ID(little.Uint64(data[10:])), int(offset), int(length), access}
	return nil
}
