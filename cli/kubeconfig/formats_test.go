package kubeconfig

import (
	"testing"

	"coven/shared/pki"
	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.File[pki.Credential](t, "admin-credential")
}
