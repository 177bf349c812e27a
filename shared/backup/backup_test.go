package backup

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/spec"
)

const passphrase Passphrase = "open sesame"

func TestMain(m *testing.M) {
	workFactor = 1
	m.Run()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantFault(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v; want an error with %q", err, text)
	}
}

func put(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

// sampleSnapshot does not compress, so it spans several of age's chunks.
func sampleSnapshot() []byte {
	data := make([]byte, 200<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	sum := sha256.Sum256(data)
	return append(data, sum[:]...)
}

func sampleManifest(t testing.TB) Manifest {
	t.Helper()
	seed := bytes.Repeat([]byte{7}, ed25519.SeedSize)
	l := ledger.Ledger{APIVersion: ledger.APIVersion, Model: "shop", Spec: spec.Spec{APIVersion: spec.APIVersion, Payload: "old"}}
	signed, err := l.Sign(ed25519.NewKeyFromSeed(seed))
	must(t, err)
	return Manifest{
		APIVersion: "coven/v1", Taken: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Ledger: signed, GossipKey: []byte("gossip"),
		Versions: payload.Manifest{Kubernetes: "v1.36.3", Etcd: "v3.6.17"},
		Secrets:  api.Secrets{ModelSeed: seed, PKI: map[string][]byte{"ca.key": []byte("authority")}},
		Vault:    spec.Secrets{spec.RefOf("swordfish"): "swordfish"},
	}
}

func packer(t *testing.T, m Manifest) func(io.Writer) error {
	snapshot := put(t, sampleSnapshot())
	return func(w io.Writer) error { return Pack(w, m, snapshot) }
}

func sealed(t *testing.T, m Manifest) []byte {
	t.Helper()
	var out bytes.Buffer
	must(t, encrypt(&out, passphrase, packer(t, m)))
	return out.Bytes()
}

func TestBackupComesBackWhole(t *testing.T) {
	m, path := sampleManifest(t), filepath.Join(t.TempDir(), "backup")
	written, err := Write(path, passphrase, false, packer(t, m))
	must(t, err)
	var snapshot bytes.Buffer
	b, err := Read(path, passphrase, &snapshot)
	must(t, err)
	if !reflect.DeepEqual(b.Manifest, m) || !bytes.Equal(snapshot.Bytes(), sampleSnapshot()) || b.Saved.Model != "shop" {
		t.Errorf("read %+v; want %+v and its snapshot", b.Manifest, m)
	}
	data, err := os.ReadFile(path)
	must(t, err)
	if !host.Secret(path, data).Matches() || written.SHA256 != host.Digest(data) || b.SHA256 != written.SHA256 {
		t.Errorf("the file is not private, or its checksum is not %s", written.SHA256)
	}
	if bytes.Contains(data, sampleSnapshot()[100<<10:][:16]) {
		t.Error("the file shows the snapshot")
	}
}

func TestDamageIsRefusedAnywhere(t *testing.T) {
	data := sealed(t, sampleManifest(t))
	body := bytes.Index(data, []byte("\n--- ")) + len("\n--- ") + 44 + 16
	// The last of these is the end of a chunk, where a cut leaves all that comes before valid.
	places := []int{len(data) - 1, len(data) - 17, body + 64<<10 + 16}
	for i := 0; i < len(data); i += 1 + i/8 {
		places = append(places, i)
	}
	for _, i := range places {
		altered := slices.Clone(data)
		altered[i] ^= 1
		for kind, bad := range map[string][]byte{"altered": altered, "cut": data[:i]} {
			if _, err := Read(put(t, bad), passphrase, io.Discard); err == nil || !strings.Contains(err.Error(), "damaged") {
				t.Errorf("%s at byte %d: got %v", kind, i, err)
			}
		}
	}
	_, err := Read(put(t, append(data, 0)), passphrase, io.Discard)
	wantFault(t, err, "damaged")
	_, err = Read(put(t, data), Passphrase("another"), io.Discard)
	wantFault(t, err, "the passphrase is wrong")
}

func TestContentIsChecked(t *testing.T) {
	for want, edit := range map[string]func(*Manifest){
		`apiVersion "coven/v2" and this Coven reads coven/v1; use a newer Coven`: func(m *Manifest) { m.APIVersion = "coven/v2" },
		"lacks the cluster's keys": func(m *Manifest) { m.Secrets.PKI = nil },
		"signature":                func(m *Manifest) { m.Secrets.ModelSeed = make([]byte, ed25519.SeedSize) },
	} {
		m := sampleManifest(t)
		edit(&m)
		_, err := Read(put(t, sealed(t, m)), passphrase, io.Discard)
		wantFault(t, err, want)
	}
	snapshot := sampleSnapshot()
	must(t, CheckSnapshot(put(t, snapshot)))
	wantFault(t, CheckSnapshot(put(t, snapshot[:len(snapshot)-sha256.Size])), "cut short")
	snapshot[1000]++
	wantFault(t, CheckSnapshot(put(t, snapshot)), "does not match its checksum")
}

func TestFailedWriteLeavesAllAsItWas(t *testing.T) {
	path, pack := put(t, []byte("earlier")), packer(t, sampleManifest(t))
	var whole bytes.Buffer
	must(t, pack(&whole))
	for want, c := range map[string]struct {
		overwrite bool
		pack      func(io.Writer) error
	}{
		"file exists":     {false, pack},
		"the master died": {true, func(io.Writer) error { return errors.New("the master died") }},
		"cannot verify":   {true, func(w io.Writer) error { _, err := w.Write(whole.Bytes()[:whole.Len()-4]); return err }},
	} {
		_, err := Write(path, passphrase, c.overwrite, c.pack)
		wantFault(t, err, want)
		if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 || !host.Secret(path, []byte("earlier")).Matches() {
			t.Errorf("%s: the folder holds %v, or the earlier file has changed", want, entries)
		}
	}
	_, err := Write(path, passphrase, true, pack)
	must(t, err)
}

func TestPassphraseIsOneLine(t *testing.T) {
	for content, want := range map[string]string{" two words \r\n": " two words ", "bare": "bare", "\n": "", "a\nb\n": "", strings.Repeat("x", 5000): ""} {
		if got, err := ReadPassphrase(put(t, []byte(content))); string(got) != want || (err == nil) != (want != "") {
			t.Errorf("%.20q: got %q, %v", content, got, err)
		}
	}
}

func TestPayloadIsTheNewestSpecs(t *testing.T) {
	b, err := Read(put(t, sealed(t, sampleManifest(t))), passphrase, io.Discard)
	must(t, err)
	of := func(id, kubernetes string) *payload.Payload {
		return &payload.Payload{ID: id, Manifest: payload.Manifest{Kubernetes: kubernetes, Etcd: "v3.6.17"}}
	}
	upgraded := ledger.Ledger{Spec: spec.Spec{Payload: "new"}}
	must(t, b.CheckPayload(of("old", "v1.36.3"), b.Saved))
	must(t, b.CheckPayload(of("new", "v1.37.2"), upgraded))
	wantFault(t, b.CheckPayload(of("new", "v1.37.2"), b.Saved), "use payload old, of Kubernetes v1.36.3")
	wantFault(t, b.CheckPayload(of("old", "v1.36.3"), upgraded), "upgraded after the backup; use payload new")
	wantFault(t, b.CheckPayload(of("new", "v1.38.0"), upgraded), "too old")
}

func TestAByteOrderMarkIsNoPartOfThePassphrase(t *testing.T) {
	for _, saved := range []string{"\ufeffab", "\xff\xfea\x00b\x00"} {
		words, err := ReadPassphrase(put(t, []byte(saved)))
		if err != nil || words != "ab" {
			t.Errorf("%q: got %q, %v", saved, words, err)
		}
		// An earlier Coven encrypted with the file's bytes.
		path := filepath.Join(t.TempDir(), "backup")
		_, err = Write(path, Passphrase(saved), false, packer(t, sampleManifest(t)))
		must(t, err)
		_, err = Read(path, Passphrase("ab"), io.Discard)
		must(t, err)
	}
}
