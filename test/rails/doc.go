// Package rails tests connections over several devices between real processes: two network
// namespaces joined by links of limited rate, and the two Soft-RoCE devices of the guest.
package rails
