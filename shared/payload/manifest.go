package payload

import (
	"encoding/hex"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"coven/shared/catalog"
)

// APIVersion is the only manifest format that this Coven reads and writes.
const APIVersion = "coven/v1"

// Names of the images that do not change with the pinned versions.
const (
	// Repository is the prefix of every image of a payload. No registry
	// answers under it: the images are imported, never pulled.
	Repository = "localhost/coven"
	// PauseImage holds a pod's namespaces.
	PauseImage = Repository + "/pause:v1"
	// ToolboxImage is the workload of the built-in checks and the examples.
	ToolboxImage = Repository + "/toolbox:v1"
)

// ImageName is kubeadm's name for an image of a version. A tag cannot hold a plus.
func ImageName(name, version string) string {
	return Repository + "/" + name + ":" + strings.ReplaceAll(version, "+", "_")
}

// maxPathBytes is Linux's limit on a path.
const maxPathBytes = 4095

// Use says who needs a file.
type Use string

// The uses of a file. A master is a node too, so it takes UseNode and UseMaster.
const (
	UseNode   Use = "node"
	UseMaster Use = "master"
	UseClient Use = "client"
	UseE2E    Use = "e2e"
)

// File is one file of a payload.
type File struct {
	// Path is relative to the payload's folder, with forward slashes.
	Path       string `json:"path"`
	SHA256     string `json:"sha256"`
	Size       int64  `json:"size"`
	Executable bool   `json:"executable,omitempty"`
	Use        Use    `json:"use"`
	// Image is the full name of the image, if the file is an image archive.
	Image string `json:"image,omitempty"`
	// Part names the add-on that alone needs the file, if there is one. A worker fetches such an image from a master.
	Part string `json:"part,omitempty"`
}

// Manifest lists a payload's files and the versions they hold, as "v1.37.2".
type Manifest struct {
	APIVersion string `json:"apiVersion"`
	Arch       string `json:"arch"`
	Kubernetes string `json:"kubernetes"`
	Etcd       string `json:"etcd"`
	CoreDNS    string `json:"coreDNS"`
	Containerd string `json:"containerd"`
	Runc       string `json:"runc"`
	CNI        string `json:"cni"`
	Files      []File `json:"files"`
}

// Select returns the files that have one of the uses, in the manifest's order.
func (m Manifest) Select(uses ...Use) []File {
	var files []File
	for _, f := range m.Files {
		if slices.Contains(uses, f.Use) {
			files = append(files, f)
		}
	}
	return files
}

// File returns the file at rel, such as "bin/kubelet".
func (m Manifest) File(rel string) (File, bool) {
	for _, f := range m.Files {
		if f.Path == rel {
			return f, true
		}
	}
	return File{}, false
}

// Image returns the full, tagged name of an image such as "kube-proxy", or ""
// if the payload has no such image.
func (m Manifest) Image(name string) string { return FindImage(m.Images(), name) }

// Images lists the full names of the payload's images.
func (m Manifest) Images() (names []string) {
	for _, f := range m.Files {
		if f.Image != "" {
			names = append(names, f.Image)
		}
	}
	return names
}

// FindImage returns the first of the full names that is a version of one of Coven's images, such as "kube-proxy", or "".
func FindImage(fullNames []string, name string) string {
	for _, full := range fullNames {
		if strings.HasPrefix(full, Repository+"/"+name+":") {
			return full
		}
	}
	return ""
}

func (m Manifest) validate() error {
	if m.APIVersion != APIVersion {
		return fmt.Errorf("apiVersion is %q, not %q; use the Coven that built it, or build it again", m.APIVersion, APIVersion)
	}
	seen := make(map[string]bool, len(m.Files))
	for _, f := range m.Files {
		if err := f.validate(); err != nil {
			return fmt.Errorf("file %q: %w", f.Path, err)
		}
		if seen[f.Path] {
			return fmt.Errorf("file %q is listed twice", f.Path)
		}
		seen[f.Path] = true
	}
	seen[ManifestName] = true
	for _, f := range m.Files {
		for folder := path.Dir(f.Path); folder != "."; folder = path.Dir(folder) {
			if seen[folder] {
				return fmt.Errorf("file %q is inside %q, which is a file too", f.Path, folder)
			}
		}
	}
	return nil
}

func (f File) validate() error {
	// Every machine writes to these paths as root, so they must stay inside the payload.
	if !filepath.IsLocal(f.Path) || path.Clean(f.Path) != f.Path || f.Path == "." || f.Path == ManifestName ||
		len(f.Path) > maxPathBytes || strings.ContainsRune(f.Path, 0) {
		return errors.New("the path does not name a file inside the payload")
	}
	if sum, err := hex.DecodeString(f.SHA256); err != nil || len(sum) != 32 || hex.EncodeToString(sum) != f.SHA256 {
		return fmt.Errorf("%q is not a SHA-256 checksum", f.SHA256)
	}
	if f.Size < 0 {
		return fmt.Errorf("the size %d is negative", f.Size)
	}
	if !slices.Contains([]Use{UseNode, UseMaster, UseClient, UseE2E}, f.Use) {
		return fmt.Errorf("the use %q is not node, master, client or e2e", f.Use)
	}
	return nil
}

// ForRole lists the files that a unit of the role needs on its machine.
func (m Manifest) ForRole(role catalog.Role) []File {
	switch role {
	case catalog.Master:
		return m.Select(UseNode, UseMaster, UseClient)
	case catalog.Worker:
		return m.Select(UseNode)
	case catalog.E2E:
		return m.Select(UseE2E, UseClient)
	}
	return nil
}
