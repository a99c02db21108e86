// Package faults holds every transport to what package endpoint promises while processes are
// stopped, killed and restarted, links are cut, and resources run out.
package faults
