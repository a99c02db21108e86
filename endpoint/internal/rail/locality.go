package rail

import "github.com/weft/weft/endpoint/internal/driver"

const (
	// One answer from the kernel stands for a zone of 64 MiB, for zoneTicks.
	zoneShift = 26
	zoneTicks = 50
	zoneCount = 256
)

// locality knows which rails are on the NUMA node of some memory.
type locality struct {
	byNode map[int]set
	nodeOf func(addr uintptr) int
	zones  []zone // nil if all rails are equally near
	age    int
}

type zone struct {
	tag  uintptr
	near set
}

func newLocality(rails []*rail) locality {
	l := locality{byNode: map[int]set{}, nodeOf: nodeOf}
	for _, r := range rails {
		if r.info.NUMA >= 0 {
			l.byNode[r.info.NUMA] |= r.bit
		}
	}
	if len(l.byNode) > 1 {
		l.zones = make([]zone, zoneCount)
	}
	return l
}

// near is empty if no rail is known to be nearer than another.
func (l *locality) near(memory driver.Buffer) set {
	if l.zones == nil {
		return 0
	}
	return l.look(memory)
}

func (l *locality) look(memory driver.Buffer) set {
	if memory.Len() == 0 || memory.OnGPU() {
		return 0
	}
	tag := memory.Addr()>>zoneShift + 1
	z := &l.zones[tag%zoneCount]
	if z.tag != tag {
		*z = zone{tag, l.byNode[l.nodeOf(memory.Addr())]}
	}
	return z.near
}

func (l *locality) tick() {
	if l.age++; l.age%zoneTicks == 0 {
		clear(l.zones)
	}
}
