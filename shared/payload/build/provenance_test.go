package build

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"coven/shared/debian"
)

func TestTheBuildNotesPackagesBesideThePayload(t *testing.T) {
	r, root := tinyRecipe(""), t.TempDir()
	r.outputs = r.outputs[1:]
	r.outputs[0].Image.NeedsNft = true
	p, _ := mustBuild(t, r, root)
	c, err := openCache(root)
	must(t, err)
	file := p.Files[0]
	noted, err := c.packages(file.SHA256)
	must(t, err)
	if !slices.ContainsFunc(noted, func(p debian.Package) bool {
		return p.Name == "nftables" && slices.Equal(p.Files, []string{"/usr/sbin/nft"})
	}) {
		t.Errorf("nft's package is not among the %d noted", len(noted))
	}

	must(t, os.Remove(c.packagesPath(file.SHA256)))
	traced, err := r.trace(t.Context(), root, p)
	must(t, err)
	if from := traced[file.Path]; !reflect.DeepEqual(from.Packages, noted) || !slices.Contains(from.Written, "/etc/protocols") {
		t.Errorf("without the note it finds %d packages, not %d, and the written files %q", len(from.Packages), len(noted), from.Written)
	}

	// Today's packages must not be taken for those of a file that they do not give.
	p.Files[0].SHA256 = "another"
	_, err = r.trace(t.Context(), root, p)
	wantError(t, err, file.Path, "other bytes", p.Dir)
}

func TestAFileOfNoPackageIsNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "nft")
	must(t, os.WriteFile(path, nil, 0o644))
	_, err := owners{}.of(nftFiles(path))
	wantError(t, err, "no package holds "+path)
}
