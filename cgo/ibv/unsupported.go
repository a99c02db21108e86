//go:build !linux || !cgo

package ibv

import (
	"errors"
	"fmt"
	"net/netip"
	"time"
	"unsafe"
)

// Loading fails here, so no handle ever exists. The rest lets callers compile.
var errAbsent = fmt.Errorf("ibverbs needs Linux and a build with CGO_ENABLED=1: %w", errors.ErrUnsupported)

// Load is unsupported.
func Load() error { return errAbsent }

// LoadCM is unsupported.
func LoadCM() error { return errAbsent }

// DeviceNames is unsupported.
func DeviceNames() ([]string, error) { return nil, errAbsent }

// Open is unsupported.
func Open(string) (Context, error) { return 0, errAbsent }

// Close is unsupported.
func (Context) Close() error { return errAbsent }

// Query is unsupported.
func (Context) Query() (DeviceAttr, error) { return DeviceAttr{}, errAbsent }

// QueryPort is unsupported.
func (Context) QueryPort(int) (PortAttr, error) { return PortAttr{}, errAbsent }

// QueryGIDs is unsupported.
func (Context) QueryGIDs(int) ([]GIDEntry, error) { return nil, errAbsent }

// EventFD is unsupported.
func (Context) EventFD() int { return 0 }

// NextEvent is unsupported.
func (Context) NextEvent() (AsyncEvent, error) { return AsyncEvent{}, errAbsent }

// AllocPD is unsupported.
func (Context) AllocPD() (PD, error) { return 0, errAbsent }

// Destroy is unsupported.
func (PD) Destroy() error { return errAbsent }

// Register is unsupported.
func (PD) Register(uint64, int, uint64, int, uint32) (MR, Keys, error) { return 0, Keys{}, errAbsent }

// Destroy is unsupported.
func (MR) Destroy() error { return errAbsent }

// AllocMW is unsupported.
func (PD) AllocMW(int) (MW, uint32, error) { return 0, 0, errAbsent }

// Destroy is unsupported.
func (MW) Destroy() error { return errAbsent }

// Bind is unsupported.
func (QP) Bind(MW, Binding) (uint32, error) { return 0, errAbsent }

// CreateCQ is unsupported.
func (Context) CreateCQ(int, int) (CQ, int, int, int, error) { return 0, 0, 0, 0, errAbsent }

// Destroy is unsupported.
func (CQ) Destroy() error { return errAbsent }

// Poll is unsupported.
func (CQ) Poll(unsafe.Pointer, int) (int, error) { return 0, errAbsent }

// Arm is unsupported.
func (CQ) Arm() error { return errAbsent }

// CreateQP is unsupported.
func (PD) CreateQP(int, CQ, CQ, SRQ, *QPCap) (QP, uint32, error) { return 0, 0, errAbsent }

// Modify is unsupported.
func (QP) Modify(QPAttr, int) error { return errAbsent }

// State is unsupported.
func (QP) State() (int, error) { return 0, errAbsent }

// Destroy is unsupported.
func (QP) Destroy() error { return errAbsent }

// PostSend is unsupported.
func (QP) PostSend(unsafe.Pointer, int, Destination) (int, error) { return 0, errAbsent }

// PostRecv is unsupported.
func (QP) PostRecv(unsafe.Pointer, int) (int, error) { return 0, errAbsent }

// CreateSRQ is unsupported.
func (PD) CreateSRQ(int, int) (SRQ, error) { return 0, errAbsent }

// PostRecv is unsupported.
func (SRQ) PostRecv(unsafe.Pointer, int) (int, error) { return 0, errAbsent }

// SetLimit is unsupported.
func (SRQ) SetLimit(int) error { return errAbsent }

// Destroy is unsupported.
func (SRQ) Destroy() error { return errAbsent }

// CreateAH is unsupported.
func (PD) CreateAH(PathAttr) (AH, error) { return 0, errAbsent }

// Destroy is unsupported.
func (AH) Destroy() error { return errAbsent }

// CreateID is unsupported.
func CreateID() (ID, int, error) { return 0, 0, errAbsent }

// Detach is unsupported.
func (ID) Detach() (int, error) { return 0, errAbsent }

// Destroy is unsupported.
func (ID) Destroy() error { return errAbsent }

// Listen is unsupported.
func (ID) Listen(netip.AddrPort, int) error { return errAbsent }

// ResolveAddr is unsupported.
func (ID) ResolveAddr(netip.AddrPort, netip.AddrPort, time.Duration) error { return errAbsent }

// ResolveRoute is unsupported.
func (ID) ResolveRoute(time.Duration) error { return errAbsent }

// MoveQP is unsupported.
func (ID) MoveQP(QP, int, uint8) error { return errAbsent }

// Connect is unsupported.
func (ID) Connect(ConnParam) error { return errAbsent }

// Accept is unsupported.
func (ID) Accept(ConnParam) error { return errAbsent }

// Establish is unsupported.
func (ID) Establish() error { return errAbsent }

// Reject is unsupported.
func (ID) Reject([]byte) error { return errAbsent }

// Disconnect is unsupported.
func (ID) Disconnect() error { return errAbsent }

// NextEvent is unsupported.
func (ID) NextEvent() (CMEvent, error) { return CMEvent{}, errAbsent }

// Query is unsupported.
func (ID) Query() IDAttr { return IDAttr{} }
