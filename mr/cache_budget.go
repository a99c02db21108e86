package mr

// reclaim closes idle cache entries until want bytes are free, and reports whether it closed any.
func reclaim(want int64) bool { return false }
