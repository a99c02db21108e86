// Package conformance holds every transport to what package endpoint promises, between two
// or more processes. Package faults does the same while those are stopped and killed.
package conformance
