package reference

const (
	// RingCommand is the subcommand that must call [EchoRing] with its argument, and print a line when it is ready.
	RingCommand = "internal-ring"
	// MaxRingMessage is the longest message that [RunRing] times.
	MaxRingMessage = 120
)
