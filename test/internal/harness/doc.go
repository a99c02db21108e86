// Package harness runs tests between real processes, once for each transport.
//
// A suite calls [Main] from TestMain, and hands its tests to [OnHost] and, from a function whose
// name starts with TestRDMA, to [OnCards]. A test is one [Side]. It starts others with
// [Side.Spawn] or [Side.Pair]; each is this program again, and runs the functions that the suite
// has declared with [NewFunc]. Every process must end its part with nothing left over: see [Leaks].
//
// WEFT_TRANSPORTS, a list with commas, narrows the transports.
package harness
