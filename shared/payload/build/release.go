package build

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"coven/shared/atomicfile"
	"coven/shared/payload"
)

const (
	// DefaultMirror is where Kubernetes publishes its releases.
	DefaultMirror = "https://dl.k8s.io/release"

	downloadTimeout = 30 * time.Minute
	maxTextBytes    = 4 << 10
)

// marker matches the names of the files in which Kubernetes publishes its newest versions.
var marker = regexp.MustCompile(`^(stable|latest)(-\d+(\.\d+)?)?$`)

// download fetches what dir lacks of a release.
func (o Origin) download(ctx context.Context, dir string, opts Options) (string, error) {
	mirror, version := strings.TrimSuffix(cmp.Or(o.Mirror, DefaultMirror), "/"), o.Release
	if marker.MatchString(version) {
		var err error
		if version, err = firstWord(ctx, mirror+"/"+version+".txt"); err != nil {
			return "", err
		}
	}
	version = "v" + strings.TrimPrefix(version, "v")
	if err := checkVersion(version); err != nil {
		return "", fmt.Errorf("cannot use release %q: %w, or a marker like stable-1.37", o.Release, err)
	}
	dir = filepath.Join(dir, version)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	programs := kubernetesPrograms(opts.Variant)
	var packed []string
	for i, p := range programs {
		if p.Name == suiteProgram.Name || p.Name == suiteRunner.Name {
			packed = append(packed, p.Name)
			continue
		}
		report := func() { opts.Progress(Progress{Step: StepFetching, Done: i + 1, Total: len(programs)}) }
		if err := fetch(ctx, mirror+"/"+path.Join(version, "bin/linux", arch, p.Name), filepath.Join(dir, p.Name), report); err != nil {
			return "", err
		}
	}
	if packed == nil {
		return dir, nil
	}
	name := "kubernetes-test-linux-" + arch + ".tar.gz"
	report := func() { opts.Progress(Progress{Step: StepFetching, Done: len(programs), Total: len(programs)}) }
	if err := fetch(ctx, mirror+"/"+path.Join(version, name), filepath.Join(dir, name), report); err != nil {
		return "", err
	}
	return dir, extract(filepath.Join(dir, name), packed)
}

// fetch downloads url to dst and verifies its published checksum, which it stores beside dst. It skips a file that
// matches already.
func fetch(ctx context.Context, url, dst string, report func()) error {
	// If the checksum cannot be read, the file is fetched again.
	known, _ := os.ReadFile(dst + ".sha256")
	if sum, _, err := payload.Checksum(dst); err == nil && sum == string(known) {
		return nil
	}
	report()
	want, err := firstWord(ctx, url+".sha256")
	if err != nil {
		return err
	}
	hash := sha256.New()
	return get(ctx, url, func(body io.Reader) error {
		return atomicfile.Write(dst, 0o755, func(w io.Writer) error {
			if _, err := io.Copy(io.MultiWriter(w, hash), body); err != nil {
				return err
			}
			if got := hex.EncodeToString(hash.Sum(nil)); got != want {
				return fmt.Errorf("its checksum is %s, and the published one %.64q; try again, or use another --mirror", got, want)
			}
			return os.WriteFile(dst+".sha256", []byte(want), 0o644)
		})
	})
}

func firstWord(ctx context.Context, url string) (word string, err error) {
	err = get(ctx, url, func(body io.Reader) error {
		text, err := io.ReadAll(io.LimitReader(body, maxTextBytes))
		word = append(strings.Fields(string(text)), "")[0]
		return err
	})
	return word, err
}

func get(ctx context.Context, url string, use func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return errors.New("the mirror is no URL; give one like https://mirror.example/release")
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return fmt.Errorf("%w; check the network, or use --mirror", err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("cannot fetch %s: %s; check that this version is released", req.URL.Redacted(), resp.Status)
	}
	if err := use(resp.Body); err != nil {
		return fmt.Errorf("cannot fetch %s: %w", req.URL.Redacted(), err)
	}
	return nil
}

// extract puts programs of a release's archive beside it.
func extract(archive string, names []string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	stream, err := gzip.NewReader(file)
	for entries := tar.NewReader(stream); err == nil && len(names) > 0; {
		var header *tar.Header
		if header, err = entries.Next(); err != nil {
			break
		}
		if i := slices.Index(names, path.Base(header.Name)); i >= 0 && header.Typeflag == tar.TypeReg {
			if err = atomicfile.Write(filepath.Join(filepath.Dir(archive), names[i]), 0o755, atomicfile.From(entries)); err == nil {
				names = slices.Delete(names, i, i+1)
			}
		}
	}
	if err != nil {
		return fmt.Errorf("cannot take %s out of %s: %w", strings.Join(names, " and "), archive, err)
	}
	return nil
}
