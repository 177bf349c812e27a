package node

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/atomicfile"
	"coven/shared/image"
	"coven/shared/payload"
	"coven/shared/spec"
)

// storeArchive writes an archive to path, if it has the checksum that names it.
func storeArchive(path, want string, r io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, 0o600, func(f io.Writer) error {
		sum := sha256.New()
		size, err := io.Copy(io.MultiWriter(f, sum), io.LimitReader(r, api.MaxImageBytes+1))
		switch {
		case err != nil:
			return fmt.Errorf("cannot store the archive: %w", err)
		case size > api.MaxImageBytes:
			return api.Errorf(http.StatusRequestEntityTooLarge, "the archive is over the limit of %d GiB", api.MaxImageBytes>>30)
		case hex.EncodeToString(sum.Sum(nil)) != want:
			return api.Errorf(http.StatusBadRequest, "the archive does not match its checksum")
		}
		return nil
	})
}

// Routes lets operators upload an archive, and other nodes download that or an add-on's image.
func (as *Archives) Routes() []agent.Route {
	withSum := func(handle func(http.ResponseWriter, *http.Request, string) error) agent.Handler {
		return func(w http.ResponseWriter, r *http.Request, _ agent.Caller) error {
			if raw, err := hex.DecodeString(r.PathValue("sha256")); err != nil || len(raw) != sha256.Size {
				return api.Errorf(http.StatusBadRequest, "an archive is named by its SHA-256")
			}
			return handle(w, r, r.PathValue("sha256"))
		}
	}
	return []agent.Route{
		{
			Pattern: "PUT " + api.ImagesPath + "{sha256}", Allow: agent.Operators,
			Handle: withSum(func(w http.ResponseWriter, r *http.Request, sum string) error {
				names, err := as.receive(r.Context(), sum, r.Body)
				if err != nil {
					return err
				}
				return json.NewEncoder(w).Encode(names)
			}),
		},
		{
			Pattern: "GET " + api.ImagesPath + "{sha256}", Allow: func(c agent.Caller) bool { return c.Role.IsNode() },
			Handle: withSum(func(w http.ResponseWriter, r *http.Request, sum string) error {
				http.ServeFile(w, r, cmp.Or(partPath(sum), as.path(sum)))
				return nil
			}),
		},
	}
}

// receive takes an operator's archive and tries it, so that one which
// containerd cannot use is refused before it is in the spec of every node. It
// returns the full names of the archive's images.
func (as *Archives) receive(ctx context.Context, sum string, r io.Reader) ([]string, error) {
	target := runtimeFor(as.Replica.Ledger().Spec, as.Self.Name)
	if can, err := target.canImport(ctx); err != nil {
		return nil, err
	} else if !can {
		return nil, api.Errorf(http.StatusBadRequest, "the runtime of %s is not containerd, so Coven cannot read the archive; load it into each node's runtime yourself, or use a registry", as.Self.Name)
	}
	if _, err := target.ctr(ctx, "version"); err != nil {
		return nil, fmt.Errorf("containerd on %s is not ready: %w", as.Self.Name, err)
	}
	if err := storeArchive(as.path(sum), sum, r); err != nil {
		return nil, err
	}
	names, refused := target.try(ctx, sum, as.path(sum))
	if refused == nil {
		return names, nil
	}
	refusal := api.Errorf(http.StatusBadRequest, "cannot import the archive: %v", refused)
	// An archive that is already loaded stays, since other nodes fetch it from here.
	if slices.ContainsFunc(as.Replica.Ledger().Spec.Images, func(loaded spec.Image) bool { return loaded.SHA256 == sum }) {
		return nil, refusal
	}
	return nil, errors.Join(refusal, os.Remove(as.path(sum)))
}

// try imports an archive where no pod sees it, and removes it again.
func (r containerRuntime) try(ctx context.Context, sum, path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// All nodes of a model have one architecture.
	if err := image.CheckPlatform(file, runtime.GOARCH); err != nil {
		return nil, err
	}
	trial := "coven-trial-" + sum[:16]
	_, refused := r.ctrIn(ctx, trial, "images", "import", "--local", path)
	listed, err := r.ctrIn(ctx, trial, "images", "list", "--quiet")
	names := strings.Fields(listed)
	if err == nil && len(names) > 0 {
		_, err = r.ctrIn(ctx, trial, append([]string{"images", "remove", "--"}, names...)...)
	}
	if refused != nil {
		return nil, fmt.Errorf("%w; give a whole Docker or OCI archive, as \"docker save\" writes", refused)
	}
	if err != nil {
		return nil, err
	}
	return usableNames(names)
}

// madeUpName is what containerd calls an image that has only a tag.
var madeUpName = regexp.MustCompile(`^import-\d{4}-\d\d-\d\d[:@]`)

// usableNames returns an archive's names in full, or why pods could not use them.
func usableNames(names []string) (full []string, err error) {
	const fix = `save it under a full name, as with "docker save example.com/app:v1"`
	if len(names) == 0 {
		return nil, errors.New("it names no image; " + fix)
	}
	for _, name := range names {
		if madeUpName.MatchString(name) {
			return nil, errors.New("an image has a tag but no name; " + fix)
		}
		if name, err = image.FullName(name); err != nil {
			return nil, fmt.Errorf("%w; %s", err, fix)
		}
		if strings.HasPrefix(name, payload.Repository+"/") {
			return nil, fmt.Errorf("%s is under %s, which is the payload's; give it another name", name, payload.Repository)
		}
		full = append(full, name)
	}
	return slices.Compact(slices.Sorted(slices.Values(full))), nil
}
