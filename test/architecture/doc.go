// Package architecture holds the import graph to docs/architecture.md.
package architecture
