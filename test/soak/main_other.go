//go:build !linux

package main

import "log"

func main() { log.Fatal("soak: this needs Linux") }
