package agent

import (
	"testing"

	"coven/shared/agent/api"
	"coven/shared/ledger"
	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.File[[]byte](t, "unit-key")
	formats.File[enrolment](t, "enrolment")
	formats.File[ledger.Signed](t, "signed")
	formats.File[[]ledger.Signed](t, "signed-list")
	formats.File[StoredCredential](t, "credential")
	formats.File[api.Task](t, "task")
	formats.File[[]api.PastStatus](t, "status-log")
	formats.File[string](t, "vault-entry")
	formats.File[api.Secrets](t, "master-secrets")
}
