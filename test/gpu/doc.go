// Package gpu tests GPU memory between two processes, on a real GPU where there is one
// and otherwise against package double.
package gpu
