package store

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAFolderGetsWholeBackupsOnly(t *testing.T) {
	dir, sealed, entries := t.TempDir(), filepath.Join(t.TempDir(), "sealed"), inTurn(shop, blog, shop, shop)
	s, err := Open(catalog.Location{Path: dir}, api.StoreAccess{})
	must(t, errors.Join(err, os.WriteFile(sealed, []byte("x"), 0o600)))
	abandoned, others, recent := "."+entries[0].Name()+".partial-1", "."+entries[1].Name()+".partial-2", "."+entries[0].Name()+".partial-3"
	for name, at := range map[string]time.Time{abandoned: entries[0].Taken.AddDate(-20, 0, 0), others: entries[0].Taken.AddDate(-20, 0, 0), recent: time.Now()} {
		must(t, errors.Join(os.WriteFile(filepath.Join(dir, name), []byte("x"), 0o600), os.Chtimes(filepath.Join(dir, name), at, at)))
	}
	must(t, s.Send(t.Context(), entries[2], sealed, host.Digest([]byte("x"))))
	if err := s.Send(t.Context(), entries[3], sealed, host.Digest(nil)); err == nil || !strings.Contains(err.Error(), "differs") {
		t.Errorf("a damaged copy got %v", err)
	}
	var left []string
	for _, path := range host.Glob(dir + "/*") {
		left = append(left, filepath.Base(path))
	}
	if want := []string{others, recent, entries[2].Name()}; !slices.Equal(left, want) {
		t.Errorf("the folder holds %q, want %q", left, want)
	}

	content, at, err := Fetch(t.Context(), s.Location, api.StoreAccess{}, Series{}.Newest)
	must(t, err)
	defer content.Close()
	if got, _ := io.ReadAll(content); string(got) != "x" || at != s.Location.Join(entries[2].Name()) {
		t.Errorf("fetched %q from %s", got, at)
	}

	missing, err := Open(s.Location.Join("unmounted"), api.StoreAccess{})
	must(t, err)
	if err := missing.Send(t.Context(), entries[3], sealed, ""); err == nil || host.Exists(missing.Location.Path) {
		t.Errorf("a missing folder got %v, or was made", err)
	}
}
