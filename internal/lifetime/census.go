package lifetime

import (
	"maps"
	"sync"
)

var census struct {
	sync.Mutex
	live map[string]int
}

func count(kind string, delta int) {
	census.Lock()
	defer census.Unlock()
	if census.live == nil {
		census.live = map[string]int{}
	}
	census.live[kind] += delta
	if census.live[kind] == 0 {
		delete(census.live, kind)
	}
}

// Live returns how many native handles of each kind the process holds. Kinds with
// none are left out, so the result is empty when nothing has leaked.
func Live() map[string]int {
	census.Lock()
	defer census.Unlock()
	live := make(map[string]int, len(census.live))
	maps.Copy(live, census.live)
	return live
}
