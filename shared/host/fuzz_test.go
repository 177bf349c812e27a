package host

import (
	"bytes"
	"errors"
	"maps"
	"strings"
	"testing"

	"coven/shared/format"
	"coven/test/fuzzing"
)

func FuzzStored(f *testing.F) {
	type state struct {
		Name string   `json:"name"`
		Keys [][]byte `json:"keys"`
	}
	for _, seed := range []string{
		`{"apiVersion":"coven/v1","data":{"name":"a","keys":["YQ=="]}}`, `{"apiVersion":"coven/v1","data":{"newer":1}}`,
		`{"apiVersion":"coven/v1","data":null}`, `{"apiVersion":"coven/v1"}`, `{"apiVersion":"coven/v2","data":1}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		path := fuzzing.Put(t, "state.json", data)
		v, err := Load[state](path)
		newer := errors.Is(err, format.ErrNewer)
		if err != nil && (v.Name != "" || v.Keys != nil) {
			t.Errorf("%+v comes with the error %v", v, err)
		}
		if _, cacheErr := LoadCache[state](path); (cacheErr != nil) != newer {
			t.Errorf("Load says %v, and LoadCache %v", err, cacheErr)
		}
		file, saveErr := Stored(path, v)
		if (saveErr != nil) != newer {
			t.Fatalf("Load says %v, and Stored %v", err, saveErr)
		}
		if newer {
			return
		}
		again, err := Load[state](fuzzing.Put(t, "again.json", file.Data))
		if err != nil || !bytes.Equal(fuzzing.JSON(t, again), fuzzing.JSON(t, v)) {
			t.Errorf("%+v comes back as %+v, %v", v, again, err)
		}
	})
}

// FuzzDpkgStatus holds that one package's entry says nothing of another's.
func FuzzDpkgStatus(f *testing.F) {
	f.Add("Package: a\nStatus: install ok installed\nProvides: b, c (= 1.2)\nDescription: x\n Package: d\n", "Package: e\nStatus: install ok unpacked\n")
	f.Fuzz(func(t *testing.T, a, b string) {
		want := installedIn(a)
		if len(want) > 0 && !strings.Contains(a, "Status: ") {
			t.Errorf("%v have no status, and count as installed", want)
		}
		maps.Copy(want, installedIn(b))
		if got := installedIn(a + "\n\n" + b); !maps.Equal(got, want) {
			t.Errorf("together they have %v, and apart %v", got, want)
		}
	})
}
