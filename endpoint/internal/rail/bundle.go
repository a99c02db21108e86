// Package rail joins the links of several pairs of devices into one.
package rail

import "github.com/weft/weft/endpoint/internal/driver"

// Bundle returns a device that stands for devices, of which there is at least one. Each is
// paired with the peer's device of the same index.
func Bundle(devices []driver.Device, _ []driver.Info) driver.Device {
	return devices[0]
}
