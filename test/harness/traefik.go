package harness

import (
	"archive/tar"
	"debug/elf"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"coven/shared/image"
	"coven/shared/payload"
	"coven/templates/ingress"
)

// TraefikImage packs conda-forge's build of Traefik under the name of the official image,
// and returns the path of the archive, for "coven load-image".
func TraefikImage(t *testing.T) string {
	t.Helper()
	program := Tool(t, "traefik", "traefik")
	_, version, _ := strings.Cut(ingress.Image, ":v")
	printed, err := exec.CommandContext(t.Context(), program, "version").Output()
	Must(t, err)
	Contains(t, string(printed), " "+version+"\n")
	return PackImage(t, ingress.Image, program)
}

// PackImage makes the archive of an image that runs one program that needs no library, and returns its path.
func PackImage(t *testing.T, imageName, program string) string {
	t.Helper()
	layer, entrypoint := filepath.Join(t.TempDir(), "layer.tar"), "/usr/local/bin/"+filepath.Base(program)
	Must(t, writeLayer(layer, program, entrypoint))
	return PackLayers(t, imageName, v1.Config{Entrypoint: []string{entrypoint}}, layer)
}

// PackLayers makes the archive of an image from uncompressed layers, and returns its path.
func PackLayers(t *testing.T, imageName string, config v1.Config, paths ...string) string {
	t.Helper()
	var layers []v1.Layer
	for _, path := range paths {
		sum, size, err := payload.Checksum(path)
		Must(t, err)
		layers = append(layers, image.FileLayer(path, sum, size))
	}
	packed, err := image.Assemble(v1.ConfigFile{Architecture: runtime.GOARCH, Config: config}, layers...)
	Must(t, err)
	archive := filepath.Join(t.TempDir(), "image.tar")
	// The name stays as it is written, as in the output of "docker save".
	tag, err := name.NewTag(imageName)
	Must(t, err)
	Must(t, tarball.WriteToFile(archive, tag, packed))
	return archive
}

func writeLayer(dst, program, path string) error {
	loader, err := loaderOf(program)
	if err != nil {
		return err
	}
	out, err := os.Create(dst)
	if err != nil {
		return err
	}
	w := tar.NewWriter(out)
	if err = addProgram(w, program, path); err == nil && loader != "" {
		err = addProgram(w, loader, loader)
	}
	return errors.Join(err, w.Close(), out.Close())
}

// loaderOf returns the path of the dynamic loader that a program names, or "". conda-forge's
// Go programs are position-independent, so they need it though they use no library.
func loaderOf(program string) (string, error) {
	file, err := elf.Open(program)
	if err != nil {
		return "", err
	}
	defer file.Close()
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			path, err := io.ReadAll(segment.Open())
			return strings.TrimRight(string(path), "\x00"), err
		}
	}
	return "", nil
}

func addProgram(w *tar.Writer, program, path string) error {
	in, err := os.Open(program)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err == nil {
		err = w.WriteHeader(&tar.Header{Name: strings.TrimPrefix(path, "/"), Mode: 0o755, Size: info.Size()})
	}
	if err == nil {
		_, err = io.Copy(w, in)
	}
	return err
}
