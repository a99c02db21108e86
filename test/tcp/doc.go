// Package tcp tests and times the socket transport between hosts whose link has a round trip, or caps each flow.
package tcp
