package deploy

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"coven/cli/model"
	"coven/shared/format"
	"coven/shared/host"
	"coven/test/models"
)

func TestAFolderWithANewerFileIsRefusedWhole(t *testing.T) {
	const later = `{"apiVersion":"coven/v2","data":1}`
	for name, content := range map[string]string{
		model.StateFile: `{"apiVersion":"coven/v1","data":{"cloud":"far"}}`, model.ViewFile: later, "admin.json": later,
		"balancer.json": later, "local/local.json": later, "local/machines/0.json": later,
	} {
		home := model.Home{Dir: filepath.Join(t.TempDir(), "a [home]")}
		file := host.Secret(filepath.Join(home.Dir, "models", "prod", name), []byte(content))
		if err := file.Write(); err != nil {
			t.Fatal(err)
		}
		_, find := home.Find("prod")
		_, deploy := Run(t.Context(), home, Deployment{Model: "prod", Bundle: models.Bundle()}, nil)
		for _, err := range []error{find, deploy} {
			if !errors.Is(err, format.ErrNewer) || !models.Says(err, name) {
				t.Errorf("%s: got %v", name, err)
			}
		}
		if entries, _ := os.ReadDir(filepath.Dir(file.Path)); len(entries) != 1 || !file.Matches() {
			t.Errorf("%s: the folder was touched", name)
		}
	}
}
