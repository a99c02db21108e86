package ibv

import "net/netip"

// Context is the handle of an open device.
type Context uintptr

// PD is the handle of a protection domain.
type PD uintptr

// MR is the handle of a memory region.
type MR uintptr

// MW is the handle of a memory window.
type MW uintptr

// CQ is the handle of a completion queue with a completion channel of its own.
type CQ uintptr

// QP is the handle of a queue pair.
type QP uintptr

// SRQ is the handle of a shared receive queue.
type SRQ uintptr

// AH is the handle of an address handle.
type AH uintptr

// ID is the handle of a connection manager identifier with an event channel of its own.
type ID uintptr

// Access flags of regions, windows and queue pairs.
const (
	AccessLocalWrite   = 1 << 0
	AccessRemoteWrite  = 1 << 1
	AccessRemoteRead   = 1 << 2
	AccessRemoteAtomic = 1 << 3
	AccessBindWindow   = 1 << 4
	AccessOnDemand     = 1 << 6
	AccessRelaxed      = 1 << 20
)

// Queue pair types.
const (
	TypeRC = 2
	TypeUD = 4
)

// Queue pair states.
const (
	StateInit           = 1
	StateReadyToReceive = 2
	StateReadyToSend    = 3
	StateError          = 6
)

// Bits that say which fields of a QPAttr apply.
const (
	AttrState       = 1 << 0
	AttrAccess      = 1 << 3
	AttrPKeyIndex   = 1 << 4
	AttrPort        = 1 << 5
	AttrQKey        = 1 << 6
	AttrPath        = 1 << 7
	AttrMTU         = 1 << 8
	AttrTimeout     = 1 << 9
	AttrRetries     = 1 << 10
	AttrRNRRetries  = 1 << 11
	AttrRecvPSN     = 1 << 12
	AttrReadsOut    = 1 << 13
	AttrMinRNRTimer = 1 << 15
	AttrSendPSN     = 1 << 16
	AttrReadsIn     = 1 << 17
	AttrPeerQP      = 1 << 20
)

// Connection manager events.
const (
	CMAddrResolved    = 0
	CMRouteResolved   = 2
	CMConnectRequest  = 4
	CMConnectResponse = 5
	CMRejected        = 8
	CMEstablished     = 9
	CMDisconnected    = 10
	CMDeviceRemoval   = 11
	CMAddrChange      = 14
	CMTimewaitExit    = 15
)

// Sizes of the records that PostSend, PostRecv and Poll exchange with C. Package verbs
// declares the records; ibv.h has their layout.
const (
	SendSize       = 64
	RecvSize       = 32
	CompletionSize = 48
)

// DeviceAttr is what a device reports of itself.
type DeviceAttr struct {
	Firmware               string
	SysfsPath              string
	GUID                   uint64
	IWARP                  bool
	Ports                  int
	MaxRegionSize          uint64
	MaxQPs, MaxQueueDepth  int
	MaxBuffers, MaxCQDepth int
	MaxReadBuffers         int
	MaxSRQs                int
	MaxReadsOut            int
	MaxReadsIn             int
	Atomics                int // 0 none, 1 within the device, 2 global
	Windows1, Windows2     bool
	OnDemand               bool // for sends, receives, reads and writes on RC
}

// PortAttr is what a port reports of itself.
type PortAttr struct {
	Active      bool
	Ethernet    bool
	GRHRequired bool
	MTU         int // in bytes
	LID         uint16
	MaxMessage  uint32
	GIDs        int // the table's size
}

// GIDEntry is one valid entry of a device's GID tables.
type GIDEntry struct {
	GID                          [16]byte
	Index, Port, Type, Interface uint32
}

// AsyncEvent is a copy of an asynchronous event that has been acknowledged.
type AsyncEvent struct {
	Type    int
	Element uintptr // the CQ, QP or SRQ, which may be gone by now; or the port's number
}

// Keys are a region's local and remote key.
type Keys struct{ Local, Remote uint32 }

// QPCap holds the sizes of a queue pair.
type QPCap struct{ SendDepth, RecvDepth, SendBuffers, RecvBuffers, Inline uint32 }

// PathAttr names the way to a peer's port.
type PathAttr struct {
	GID                        [16]byte
	LID                        uint16
	Global                     bool
	Port, SourceGID            uint8
	ServiceLevel, TrafficClass uint8
	HopLimit                   uint8
}

// QPAttr holds the attributes of a state change.
type QPAttr struct {
	State                        int
	Access, QKey                 uint32
	SendPSN, RecvPSN, PeerQP     uint32
	MTU                          int // in bytes
	Path                         PathAttr
	PKeyIndex                    uint16
	Port, ReadsOut, ReadsIn      uint8
	Timeout, Retries, RNRRetries uint8
	MinRNRTimer                  uint8
}

// Destination addresses the sends of a UD queue pair.
type Destination struct {
	AH       AH
	QP, QKey uint32
}

// Binding describes what a window is to grant.
type Binding struct {
	ID           uint64
	Region       MR
	Addr, Length uint64
	Access       uint32
	Key          uint32 // the new key of a type 2 window
}

// ConnParam holds the terms of a connection request or its answer.
type ConnParam struct {
	Data                []byte
	QP                  uint32
	SRQ                 bool
	ReadsOut, ReadsIn   uint8
	Retries, RNRRetries uint8
}

// CMEvent is a copy of a connection manager event that has been acknowledged.
type CMEvent struct {
	Type, Status      int
	Request           ID // of a CMConnectRequest; it has no channel until Detach
	Data              []byte
	ReadsOut, ReadsIn uint8 // the most that suit the peer, seen from this side
}

// IDAttr says where an identifier is bound.
type IDAttr struct {
	Device        string
	Port          int
	Local, Remote netip.AddrPort
}
