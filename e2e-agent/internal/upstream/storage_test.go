package upstream

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/payload"
	"coven/shared/storage"
)

func TestTheStorageSuiteNamesItsDriversAndKeepsTheFocus(t *testing.T) {
	r := Run{
		Suite: &payload.Payload{}, Args: catalog.Args{catalog.ParamSuite: string(catalog.Storage), catalog.ParamFocus: "snapshot"},
		Scratch: t.TempDir(), Drivers: []Driver{describeClass(storage.ClassCephFS, false)},
	}
	if err := r.writeDrivers(); err != nil {
		t.Fatal(err)
	}
	args := r.arguments()
	if !slices.Contains(args, "--focus=snapshot") || !slices.Contains(args, "--focus-file="+storageTestsFile) {
		t.Errorf("the arguments are %q", args)
	}
	data, err := os.ReadFile(strings.TrimPrefix(args[len(args)-1], "--storage.testdriver="))
	var d Driver
	if err != nil || json.Unmarshal(data, &d) != nil {
		t.Fatalf("cannot read %s: %v", data, err)
	}
	if can := d.DriverInfo.Capabilities; !can.ReadWriteMany || can.Block || can.SnapshotDataSource || d.SnapshotClass != (existingClass{}) {
		t.Errorf("CephFS without the class of snapshots is described as %s", data)
	}
}
