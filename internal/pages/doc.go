// Package pages maps memory outside the Go heap.
package pages
