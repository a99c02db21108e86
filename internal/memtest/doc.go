// Package memtest has what tests of memory registration share: mappings whose pages
// can be replaced in every way, and processes that run under restrictions.
package memtest
