// Package volume names volumes, and holds the rules about them that need no Ceph.
package volume

import (
	"path"
	"regexp"
	"strings"
	"unicode"

	"google.golang.org/grpc/codes"

	"coven/shared/host"
	"coven/shared/storage"
)

// Handle says where a volume is.
type Handle struct {
	Kind storage.Kind `json:"kind"`
	// Store is the pool or the file system.
	Store string `json:"store"`
	// Name is the image, or the folder's path without its first slash.
	Name string `json:"name"`
}

// word is a name that is safe in a capability, a mount option and a path.
var word = regexp.MustCompile(`^\w[\w.-]*$`)

// IsWord reports whether text can name a cluster, a user, a pool or a file system.
func IsWord(text string) bool { return word.MatchString(text) }

// Parse reads a handle. A malformed one names no volume, so its error has the code NotFound.
func Parse(text string) (Handle, error) {
	kind, rest, _ := strings.Cut(text, ":")
	store, name, hasName := strings.Cut(rest, "/")
	h := Handle{storage.Kind(kind), store, name}
	valid := false
	switch h.Kind {
	case storage.RBD:
		valid = IsWord(name)
	case storage.CephFS:
		h.Name = strings.Trim(name, "/")
		// Ceph expands what follows a dollar sign in a mount's root.
		valid = hasName && path.Clean(h.Path()) == h.Path() &&
			!strings.ContainsFunc(name, func(r rune) bool { return r == '$' || unicode.IsControl(r) })
	}
	if !valid || !IsWord(store) {
		return Handle{}, Errorf(codes.NotFound, "%q is not a volume's handle; write rbd:POOL/IMAGE or cephfs:FILESYSTEM/PATH", text)
	}
	return h, nil
}

func (h Handle) String() string { return string(h.Kind) + ":" + h.Store + "/" + h.Name }

// Path is a folder's path in its file system.
func (h Handle) Path() string { return "/" + h.Name }

const digestLength = 32

// Derive returns the handle for a CreateVolume request's name. It is the same on every retry, and differs between clusters.
func Derive(config storage.Config, kind storage.Kind, request string) Handle {
	digest := host.Digest([]byte(config.Cluster + "\x00" + request))[:digestLength]
	if kind == storage.CephFS {
		return Handle{kind, config.FileSystem, folders(config.Cluster) + digest}
	}
	return Handle{kind, config.Pool, "coven-" + config.Cluster + "-" + digest}
}

func folders(cluster string) string { return "coven/" + cluster + "/" }

// IsFolderOf reports whether Derive makes such a folder for the cluster.
func (h Handle) IsFolderOf(cluster string) bool {
	digest, inside := strings.CutPrefix(h.Name, folders(cluster))
	return inside && len(digest) == digestLength && strings.Trim(digest, "0123456789abcdef") == ""
}
