package host

import (
	"path/filepath"
	"slices"
	"testing"
)

func TestOnlyWholePackagesCount(t *testing.T) {
	d := Dpkg{Root: t.TempDir()}
	names := []string{"whole", "held", "virtual", "unpacked", "broken", "removed", "promised", "quoted"}
	check := func(status string, want ...string) {
		t.Helper()
		if err := Public(filepath.Join(d.Root, "var/lib/dpkg/status"), []byte(status)).Write(); err != nil {
			t.Fatal(err)
		}
		if got, err := d.Missing(names); err != nil || !slices.Equal(got, want) {
			t.Errorf("missing %v, %v; want %v", got, err, want)
		}
	}
	check("", names...)
	check(`Package: whole
Status: install ok installed
Provides: other, virtual (= 1.2)
Description: a package
 Package: quoted

Package: held
Status: hold ok installed

Package: unpacked
Status: install ok unpacked
Provides: promised

Package: broken
Status: install reinstreq half-installed

Package: removed
Status: deinstall ok config-files
`, names[3:]...)
}
