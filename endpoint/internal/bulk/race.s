//go:build race

#include "textflag.h"

TEXT ·Add(SB), NOSPLIT, $0-24
	JMP internal∕runtime∕atomic·Xadd64(SB)

TEXT ·CompareAndSwap(SB), NOSPLIT, $0-25
	JMP internal∕runtime∕atomic·Cas64(SB)
