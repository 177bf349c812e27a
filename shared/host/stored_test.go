package host

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"coven/shared/format"
)

type note struct {
	Text string `json:"text"`
}

func fileWith(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "note.json")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestANewerFileIsRefusedUntouched(t *testing.T) {
	for content, cause := range map[string]string{
		`{"apiVersion":"coven/v2","data":["another","shape"]}`:           `"coven/v2"`,
		`{"apiVersion":"coven/v1","data":{"text":"a","colour":"red"}}`:   "field data.colour",
		`{"apiVersion":"coven/v1","data":{"text":"a"},"checksum":"abc"}`: "field checksum",
	} {
		path := fileWith(t, content)
		_, load := Load[note](path)
		_, optional := LoadOptional[note](path)
		_, cache := LoadCache[note](path)
		_, render := Stored(path, note{"b"})
		for _, err := range []error{load, optional, cache, render, Save(path, note{"b"})} {
			if !errors.Is(err, format.ErrNewer) || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), path) {
				t.Errorf("%s: got %v", content, err)
			}
		}
		if got := string(Content(path)); got != content {
			t.Errorf("%s became %s", content, got)
		}
	}
}

func TestADamagedFileIsNoNewerOne(t *testing.T) {
	for _, content := range []string{"", "{}", `{"apiVersion":"coven/v1","da`, `{"apiVersion":"coven/v1","data":7}`} {
		path := fileWith(t, content)
		if v, err := LoadCache[note](path); err != nil || v != (note{}) {
			t.Errorf("%q: got %v, %v", content, v, err)
		}
		if err := errors.Join(CheckVersions(filepath.Dir(path), "*.json"), Save(path, note{"b"})); err != nil {
			t.Errorf("%q: %v", content, err)
		}
		if v, err := Load[note](path); err != nil || v.Text != "b" {
			t.Errorf("%q was replaced by %v, %v", content, v, err)
		}
	}
}

func TestPeekPassesOverFieldsButNotVersions(t *testing.T) {
	if v, err := Peek[note](fileWith(t, `{"apiVersion":"coven/v1","data":{"text":"a","colour":"red"}}`)); err != nil || v.Text != "a" {
		t.Errorf("got %v, %v", v, err)
	}
	path := fileWith(t, `{"apiVersion":"coven/v2","data":{"text":"a"}}`)
	if _, err := Peek[note](path); !errors.Is(err, format.ErrNewer) {
		t.Errorf("got %v", err)
	}
	if err := CheckVersions(filepath.Dir(path), "other/*", "*.json"); !errors.Is(err, format.ErrNewer) {
		t.Errorf("the folder: got %v", err)
	}
}
