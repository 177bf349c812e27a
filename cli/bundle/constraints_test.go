package bundle

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestParseConstraints(t *testing.T) {
	for text, want := range map[string]string{
		"": "{ 0 0 0 map[]} <nil>",
		`arch=arm64  cpu-cores=4 mem=1.5G root-disk=512 tags=a\ b,c zones=`: "{arm64 4 1536 512 map[tags:a b,c]} <nil>",
		"root-disk=2T": " 2097152 ",
		"mem=4GB":      "give a size such as",
		"cores=-1":     "give a whole number",
		"mem":          "write NAME=VALUE",
	} {
		if got := fmt.Sprint(ParseConstraints(text)); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestAMachinesOwnConstraintsWin(t *testing.T) {
	path := filepath.Join(t.TempDir(), "bundle.yaml")
	if err := os.WriteFile(path, []byte(`
machines: {0: {constraints: cores=8}}
applications:
  master: {charm: coven-master, num_units: 1}
  worker: {charm: coven-worker, num_units: 2, to: [0, new], constraints: cores=2}
relations: [[master, worker]]`), 0o600); err != nil {
		t.Fatal(err)
	}
	b, err := Read(path)
	if err != nil {
		t.Fatal(err)
	}
	var cores []uint64
	for _, m := range b.Machines {
		cores = append(cores, m.Constraints.Cores)
	}
	if got := fmt.Sprint(cores, b.Constraints["worker"].Cores); got != "[0 8 2] 2" {
		t.Errorf("got %s", got)
	}
}
