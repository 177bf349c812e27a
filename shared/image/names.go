// Package image parses container images' names, checks their archives, and assembles images from layers.
package image

import (
	// The parser of names accepts a digest only if its hash is linked in.
	_ "crypto/sha256"
	"fmt"

	"github.com/distribution/reference"
)

// FullName is the name under which a runtime looks an image up: app:1 is docker.io/library/app:1.
func FullName(name string) (string, error) {
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return "", fmt.Errorf("%q is not an image's name: %w", name, err)
	}
	return ref.String(), nil
}

// DigestName is the name under which a runtime looks up NAME@DIGEST. It has no tag.
func DigestName(name, digest string) (string, error) {
	ref, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return "", fmt.Errorf("%q is not an image's name: %w", name, err)
	}
	return ref.Name() + "@" + digest, nil
}
