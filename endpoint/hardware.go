package endpoint

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// classFolder is where Linux lists devices by their class.
const classFolder = "/sys/class"

// hardware tells how sysfs shows a card.
type hardware struct {
	name, class string
	driver      string // the kernel's; empty if any will do
}

// hardwareOf has the transports of the default order that load a C library, which takes up to
// a quarter of a second and is for good.
var hardwareOf = map[string]hardware{
	"verbs":     {name: "RDMA", class: "infiniband"},
	"ofi/verbs": {name: "RDMA", class: "infiniband"},
	"ofi/efa":   {name: "EFA", class: "infiniband", driver: "efa"},
	"ofi/cxi":   {name: "Slingshot", class: "cxi"},
}

// checkHardware returns the reason not to probe a transport that the user did not name, if there is one.
func checkHardware(classes, transport string) error {
	card, needed := hardwareOf[transport]
	if !needed {
		return nil
	}
	folder := filepath.Join(classes, card.class)
	devices, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, os.ErrPermission) {
		return err
	}
	if slices.ContainsFunc(devices, func(device os.DirEntry) bool {
		driver, _ := os.Readlink(filepath.Join(folder, device.Name(), "device", "driver")) // a software device has none
		return card.driver == "" || card.driver == filepath.Base(driver)
	}) {
		return nil
	}
	return notProbed(fmt.Sprintf("not probed: %s shows no %s device; name the transport to probe it regardless", folder, card.name))
}

// notProbed is a reason that matches errors.ErrUnsupported.
type notProbed string

func (e notProbed) Error() string { return string(e) }
func (notProbed) Unwrap() error   { return errors.ErrUnsupported }
