//go:build cluster

package dump

import (
	"archive/tar"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	h "coven/test/harness"
)

// files holds contents by name.
type files map[string]string

func readFolder(t *testing.T, dir string) files {
	t.Helper()
	all := files{}
	h.Must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		// The model's folder has the machines' disks there.
		if name == "local" {
			return fs.SkipDir
		}
		if err != nil || !d.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path.Join(dir, name))
		all[name] = string(data)
		return err
	}))
	return all
}

func readArchive(t *testing.T, archive string) (all files, first string) {
	t.Helper()
	all = files{}
	for r := tar.NewReader(strings.NewReader(archive)); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return all, first
		}
		h.Must(t, err)
		data, err := io.ReadAll(r)
		h.Must(t, err)
		if all[header.Name] = string(data); first == "" {
			first = header.Name
		}
	}
}

// secrets has the kind of each, by its text. None of the product's code has a part in finding them.
type secrets map[string]string

var (
	pemKey  = regexp.MustCompile(`(?s)BEGIN [A-Z ]*PRIVATE KEY-----(.*?)-----END`)
	encoded = regexp.MustCompile(`[A-Za-z0-9+/]{100,}=*`)
	field   = regexp.MustCompile(`"(\w*Seed|gossipKey|encryptionKey)":\s*"([^"]+)"`)
)

func (s secrets) add(kind, value string) {
	s[value], s[base64.StdEncoding.EncodeToString([]byte(value))] = kind, kind
}

func (s secrets) addEncoded(t *testing.T, kind, value string) {
	t.Helper()
	raw, err := base64.StdEncoding.DecodeString(value)
	h.Must(t, err)
	s.add(kind, value)
	s.add(kind, string(raw))
}

// addKeys finds private keys under any number of layers of base64.
func (s secrets) addKeys(text string) {
	text = strings.ReplaceAll(text, `\n`, "\n")
	for _, key := range pemKey.FindAllStringSubmatch(text, -1) {
		for line := range strings.FieldsSeq(key[1]) {
			if len(line) >= 16 {
				s.add("private key", line)
			}
		}
	}
	for _, run := range encoded.FindAllString(text, -1) {
		if raw, err := base64.StdEncoding.DecodeString(run); err == nil {
			if s.addKeys(string(raw)); strings.HasPrefix(string(raw), "-----BEGIN") && pemKey.Match(raw) {
				s[run] = "private key in base64"
			}
		}
	}
}

func gather(t *testing.T, from files) secrets {
	t.Helper()
	s := secrets{}
	for name, text := range from {
		s.addKeys(text)
		for _, match := range field.FindAllStringSubmatch(text, -1) {
			s.addEncoded(t, match[1], match[2])
		}
		var stored struct{ Data string }
		switch {
		case path.Base(name) == "key.json":
			h.Must(t, json.Unmarshal([]byte(text), &stored))
			s.addEncoded(t, "unit's seed", stored.Data)
		case strings.Contains(name, "/vault/"):
			h.Must(t, json.Unmarshal([]byte(text), &stored))
			s.add("vault", stored.Data)
		case strings.Contains(name, "~projected/") && path.Base(name) == "token":
			s.add("service account's token", text)
		case strings.Contains(name, "~secret/"):
			s.add("Kubernetes Secret", text)
		}
	}
	return s
}

func gatherFrom(t *testing.T, m *h.Model, unit string) secrets {
	t.Helper()
	r := m.TrySh(unit, "find /etc/kubernetes /etc/coven /var/lib/coven /var/lib/kubelet -type f -size -2048k ! -name '*.tar' | tar -cf - --ignore-failed-read -T -")
	h.Must(t, r.Err())
	all, _ := readArchive(t, r.Stdout)
	return gather(t, all)
}

func (s secrets) kinds() string {
	return strings.Join(slices.Compact(slices.Sorted(maps.Values(s))), ", ")
}

// in returns the secrets that a file holds, each with its kind and that file's name.
func (s secrets) in(all files) secrets {
	found := secrets{}
	for name, text := range all {
		for secret, kind := range s {
			if strings.Contains(text, secret) {
				found[secret] = kind + " in " + name
			}
		}
	}
	return found
}

// printable is those that can stand as one line of a log.
func (s secrets) printable() secrets {
	s = maps.Clone(s)
	maps.DeleteFunc(s, func(secret, _ string) bool {
		return strings.ContainsFunc(secret, func(r rune) bool { return r < ' ' || r > '~' })
	})
	return s
}
