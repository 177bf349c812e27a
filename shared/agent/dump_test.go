package agent

import (
	"net/http"
	"testing"

	"coven/shared/dump"
)

func TestOnlyAnOperatorGetsADump(t *testing.T) {
	_, err := clientFor("worker/0").Dump(t.Context(), serveRole(t, Role{}).peer, dump.Options{})
	wantRefusal(t, err, http.StatusForbidden, "not entitled")
}
