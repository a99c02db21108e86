// Package ofishm is the driver for libfabric's shm provider.
//
// Every frame is announced by one of the provider's messages. A small frame travels inside
// it; a larger one lies in a window that both processes map. The provider's own ways to move
// large data are not used, because they let the peer reach into this process's memory at a time
// of its choosing, which no cancel or close can prevent.
//
// The provider has no descriptor to sleep on, and guards its queues with spin locks that a
// stopped or killed peer would hold for ever. So each link has its own endpoint, a FIFO to
// be woken by, and a guard that is only ever tried, never waited for.
package ofishm
