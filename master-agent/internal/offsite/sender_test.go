package offsite

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"coven/shared/backup"
	"coven/shared/backup/store"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

// faultyStore is a bucket in memory, for the faults that a real store cannot be made to have.
type faultyStore struct {
	mu    sync.Mutex
	files map[string]string
	// denied has the methods that it refuses on a file. With damages it stores something else than it is sent.
	denied  []string
	damages bool
}

func (f *faultyStore) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	name := strings.TrimPrefix(r.URL.Path, "/bucket/")
	switch {
	case name == "":
		fmt.Fprint(w, "<ListBucketResult>")
		for name, content := range f.files {
			fmt.Fprintf(w, "<Contents><Key>%s</Key><Size>%d</Size></Contents>", name, len(content))
		}
		fmt.Fprint(w, "</ListBucketResult>")
	case slices.Contains(f.denied, r.Method):
		w.WriteHeader(http.StatusForbidden)
	case r.Method == http.MethodPut:
		content, _ := io.ReadAll(r.Body)
		if f.files[name] = string(content); f.damages {
			f.files[name] += "!"
		}
	case r.Method == http.MethodDelete:
		delete(f.files, name)
		w.WriteHeader(http.StatusNoContent)
	default:
		http.ServeContent(w, r, name, noon, strings.NewReader(f.files[name]))
	}
}

func (f *faultyStore) fail(damages bool, denied ...string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.damages, f.denied = damages, denied
}

func (f *faultyStore) names() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Sorted(maps.Keys(f.files))
}

func published(last time.Time) func() relation.BackupsBag {
	return func() relation.BackupsBag { return relation.BackupsBag{Last: relation.Backup{Taken: last}} }
}

// newSender keeps one backup an hour, at a store that has one from two hours ago.
func newSender(t *testing.T) (s *Sender, at *faultyStore, old string) {
	t.Helper()
	at = &faultyStore{files: map[string]string{}}
	server := httptest.NewTLSServer(at)
	t.Cleanup(server.Close)
	options, secrets := spec.Spec{Applications: map[string]spec.Application{"master": {Role: catalog.Master, Options: spec.Options{
		catalog.OptBackupDestination: "s3://bucket?region=here&endpoint=" + server.URL, catalog.OptBackupCredentials: "key:secret",
		catalog.OptBackupCA:       string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
		catalog.OptBackupInterval: "1h", catalog.OptBackupCount: "1",
	}}}}.Seal()
	l, sealed := ledger.Ledger{Model: "shop", Spec: options}, filepath.Join(t.TempDir(), "sealed")
	if err := os.WriteFile(sealed, []byte("sealed"), 0o600); err != nil {
		t.Fatal(err)
	}
	taken := time.Now().UTC().Truncate(time.Second).Add(-time.Minute)
	old = store.Entry{Series: store.SeriesOf(ledger.Key{}, l), Taken: taken.Add(-2 * time.Hour)}.Name()
	at.files[old] = "older"
	return &Sender{
		Ledger: func() ledger.Ledger { return l }, Model: func() ledger.Key { return ledger.Key{} }, Log: slog.New(slog.DiscardHandler),
		Secret:    func(ref spec.SecretRef) (string, bool) { value, ok := secrets[ref]; return value, ok },
		Published: published(taken.Add(-2 * time.Hour)),
		Seal: func(_ context.Context, _ catalog.Recipients, use func(backup.Sealed) error) error {
			taken = taken.Add(time.Second)
			return use(backup.Sealed{Path: sealed, SHA256: host.Digest([]byte("sealed")), Bytes: 6, Taken: taken})
		},
	}, at, old
}

func TestNothingIsDeletedUntilANewBackupIsWhole(t *testing.T) {
	t.Parallel()
	s, at, old := newSender(t)
	for want, breaks := range map[string]func(){
		"cannot write": func() { at.fail(false, http.MethodPut) },
		"differs":      func() { at.fail(true) },
		"cannot read":  func() { at.fail(false, http.MethodGet) },
	} {
		breaks()
		if _, err := s.try(t.Context(), s.Ledger(), false); !strings.Contains(fmt.Sprint(err), want) || !slices.Equal(at.names(), []string{old}) {
			t.Errorf("want %q; got %v, and the store holds %v", want, err, at.names())
		}
	}
	at.fail(false)
	o, err := s.try(t.Context(), s.Ledger(), false)
	if err != nil || !slices.Equal(at.names(), []string{o.sent.Path}) {
		t.Errorf("sent %s with %v, and the store holds %v", o.sent, err, at.names())
	}
	successor := &Sender{Model: s.Model, Secret: s.Secret, Published: published(o.last.Taken)}
	if next, err := successor.try(t.Context(), s.Ledger(), false); err != nil || next != (outcome{last: o.last}) {
		t.Errorf("another master got %+v, %v; want it to find %+v, and wait", next, err, o.last)
	}
}

func TestADamagedCopyThatStaysDoesNotCount(t *testing.T) {
	t.Parallel()
	s, at, old := newSender(t)
	at.fail(true, http.MethodDelete)
	for range 3 {
		if o, err := s.try(t.Context(), s.Ledger(), false); err == nil || o.last.Bytes != int64(len("older")) || len(at.names()) != 2 {
			t.Errorf("got %+v, %v, and the store holds %v; want a failure, and only one more copy", o, err, at.names())
		}
	}
	// A new leader knows nothing of that copy, and must not take it for a good one.
	s.state = state{}
	at.fail(false, http.MethodDelete)
	if o, err := s.try(t.Context(), s.Ledger(), false); err != nil || !strings.Contains(fmt.Sprint(o.retention), old) {
		t.Errorf("got %+v, %v; want a backup, and a word of what could not be deleted", o, err)
	}
}

func TestAFolderOnTheOwnDiskIsRefused(t *testing.T) {
	dir := t.TempDir()
	for folder, want := range map[string]string{dir: "own disk", dir + "/missing": "there is no folder"} {
		if err := new(folderCheck).check(t.Context(), folder, []string{dir}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v", folder, err)
		}
	}
}
