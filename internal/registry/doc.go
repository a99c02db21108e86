// Package registry is the transport's side of package mr: the table of an endpoint's regions,
// their keys on each device, and the connections that have them on loan.
package registry
