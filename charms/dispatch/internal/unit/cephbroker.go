package unit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/shared/storage"
)

// cephReplicas is what Ceph's own charms ask for.
const cephReplicas = 3

type brokerRequest struct {
	APIVersion int        `json:"api-version"`
	RequestID  string     `json:"request-id"`
	Ops        []brokerOp `json:"ops"`
}

type brokerOp struct {
	Op          string   `json:"op"`
	Name        string   `json:"name,omitempty"`
	Replicas    int      `json:"replicas,omitempty"`
	AppName     string   `json:"app-name,omitempty"`
	Client      string   `json:"client,omitempty"`
	Permissions []string `json:"permissions,omitempty"`
}

type brokerResponse struct {
	ExitCode  int    `json:"exit-code"`
	RequestID string `json:"request-id"`
	Stderr    string `json:"stderr"`
}

// newBrokerRequest asks for the wanted pool, and keeps the rights to the one in
// use, which may be another that still holds volumes.
func newBrokerRequest(user string, wanted spec.Ceph, inUse *ledger.Storage) brokerRequest {
	rights := storage.ControllerCapabilities(wanted.Pool, wanted.FileSystem)
	if inUse != nil {
		for i, old := range storage.ControllerCapabilities(inUse.Pool, inUse.FileSystem) {
			if old != rights[i] {
				rights[i] += ", " + old
			}
		}
	}
	r := brokerRequest{APIVersion: 1, Ops: []brokerOp{
		{Op: "create-pool", Name: wanted.Pool, Replicas: cephReplicas, AppName: "rbd"},
		{Op: "set-key-permissions", Client: user, Permissions: rights},
	}}
	r.RequestID = host.Digest(fmt.Append(nil, r.Ops))[:16]
	return r
}

// readMonitors returns the monitors' addresses and the user's key, once the request is carried out.
func readMonitors(bags []hook.Settings, app string, self ledger.Unit, request string) (monitors []string, key string, err error) {
	done := false
	var failure string
	for _, bag := range bags {
		key = cmp.Or(key, bag["key"])
		monitors = append(monitors, strings.Fields(bag["ceph-public-address"])...)
		var response brokerResponse
		if json.Unmarshal([]byte(bag["broker-rsp-"+strings.ReplaceAll(string(self), "/", "-")]), &response) != nil {
			continue
		}
		done = done || response.RequestID == request && response.ExitCode == 0
		// The answer to a request that broke the broker has no ID.
		if response.ExitCode != 0 && (response.RequestID == request || response.RequestID == "") {
			failure = cmp.Or(response.Stderr, "it gave no reason")
		}
	}
	switch {
	case !done && failure != "":
		return nil, "", phase.Blocked("%s cannot make the pool and the user: %s; see its log", app, failure)
	case !done || key == "" || monitors == nil:
		return nil, "", phase.Waiting("waiting for %s to make the pool and give a key", app)
	}
	slices.Sort(monitors)
	return slices.Compact(monitors), key, nil
}
