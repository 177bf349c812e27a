package build

import (
	"debug/elf"
	"slices"
	"testing"

	"coven/shared/payload"
)

func otherArch() string {
	return Arches()[slices.IndexFunc(Arches(), func(a string) bool { return a != arch })]
}

func TestAnotherArchitectureSharesOnlyTheTemplates(t *testing.T) {
	if own := ownFiles(t, Variant{Arch: arch}); own != nil {
		t.Errorf("naming the host's architecture builds %v anew", own)
	}
	v := Variant{Arch: otherArch()}
	r, own := mustRecipe(t, v), ownFiles(t, v)
	if r.manifest.Arch != v.Arch {
		t.Errorf("the manifest is for %s", r.manifest.Arch)
	}
	for _, o := range r.outputs {
		if o.Vendored != nil {
			if slices.Contains(own, o.File.Path) {
				t.Errorf("%s is vendored again for %s", o.File.Path, v.Arch)
			}
		} else if template := o.Addon != nil; slices.Contains(own, o.File.Path) == template || (o.Program.Module.arch() == arch) != template {
			t.Errorf("%s is made of a program for %s", o.File.Path, o.Program.Module.arch())
		}
	}
}

func TestAnotherArchitectureRefusesWhatMustRunHere(t *testing.T) {
	wantError(t, Variant{Arch: otherArch(), With: []string{payload.StandIns}}.Check(), "only for the host's architecture")
	_, err := Build(t.Context(), Options{Cache: t.TempDir(), Variant: Variant{Arch: otherArch()}, Origin: Origin{Binaries: t.TempDir()}})
	wantError(t, err, "only the pinned Kubernetes")
}

func TestCrossBuild(t *testing.T) {
	r, err := tinyRecipe("").crossed(otherArch())
	must(t, err)
	p, _ := mustBuild(t, r, t.TempDir())
	program, err := elf.Open(p.Path("bin/fixed"))
	must(t, err)
	defer program.Close()
	if want := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[otherArch()]; program.Machine != want || p.Arch != otherArch() {
		t.Errorf("the payload is for %s, and its program for %s", p.Arch, program.Machine)
	}
}
