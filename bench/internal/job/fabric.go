package job

import (
	"fmt"
	"strings"

	"github.com/weft/weft/endpoint"
)

// Fabric has the settings of cards, named as in endpoint.Config.
type Fabric struct {
	ExcludeCards   []string
	TrafficClass   *int
	ServiceLevel   int
	Partition      int
	StrictOrdering bool
	QueuePairs     int
	MaxMTU         int
}

// Apply returns config with the settings of f.
func (f Fabric) Apply(config endpoint.Config) endpoint.Config {
	config.ExcludeCards, config.TrafficClass, config.ServiceLevel, config.Partition = f.ExcludeCards, f.TrafficClass, f.ServiceLevel, f.Partition
	config.StrictOrdering, config.QueuePairs, config.MaxMTU = f.StrictOrdering, f.QueuePairs, f.MaxMTU
	return config
}

// Flags returns the arguments that give another weftbench the same settings.
func (f Fabric) Flags() (args []string) {
	add := func(set bool, format string, values ...any) {
		if set {
			args = append(args, fmt.Sprintf(format, values...))
		}
	}
	if f.TrafficClass != nil {
		add(true, "-traffic-class=%d", *f.TrafficClass)
	}
	add(len(f.ExcludeCards) > 0, "-exclude=%s", strings.Join(f.ExcludeCards, ","))
	add(f.ServiceLevel != 0, "-service-level=%d", f.ServiceLevel)
	add(f.Partition != 0, "-partition=%#x", f.Partition)
	add(f.StrictOrdering, "-strict-ordering")
	add(f.QueuePairs != 0, "-queue-pairs=%d", f.QueuePairs)
	add(f.MaxMTU != 0, "-max-mtu=%d", f.MaxMTU)
	return args
}
