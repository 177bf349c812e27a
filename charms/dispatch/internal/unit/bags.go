package unit

import (
	"encoding/json"
	"errors"
	"strings"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// What travels on Juju's relations: just enough to get an agent started, and
// the options. Charms of different releases read each other's, so fields are
// only ever added.
const (
	// Every unit writes this.
	applicantKey hook.Key[applicant] = "applicant"
	// Each master that has joined writes these.
	ledgerKey   hook.Key[ledger.Signed] = "ledger"
	refusalsKey hook.Key[refusals]      = "refusals"
	// Each application's leader writes this.
	offerKey hook.Key[offer] = "offer"
	// The masters' leader writes this.
	claimKey hook.Key[claim] = "claim"
)

// gossipKeyName is the key of the one value in the claim's secret.
const gossipKeyName = "gossip-key"

// applicant is a unit's request for a grant.
type applicant struct {
	ledger.Enrolment
	// Payload is the ID of the payload that a node has unpacked.
	Payload string `json:"payload,omitempty"`
	// Joined is the key of the model that the unit's agent was installed for.
	Joined ledger.Key `json:"joined,omitzero"`
}

// offer is an application's last valid options.
type offer struct {
	// Application is absent until the options have once been valid.
	Application *spec.Application `json:"application,omitempty"`
	Leader      ledger.Unit       `json:"leader"`
	// Defaults are the defaults of the charm that was deployed when Application was read.
	Defaults spec.Options `json:"defaults,omitempty"`
	// Hold is set if Application has a value that a refresh brought, and no operator chose.
	Hold bool `json:"hold,omitempty"`
}

// claim names the one unit that may found the cluster. It is written once.
type claim struct {
	Founder    ledger.Unit `json:"founder"`
	FounderKey ledger.Key  `json:"founderKey"`
	ModelKey   ledger.Key  `json:"modelKey"`
	// Secret is the URI of the Juju secret that holds the gossip key.
	Secret string `json:"secret"`
}

// refusals holds the masters' reasons by the ID of the refused request, so that an
// old refusal is never taken for the answer to a new request. An upgrade has its payload's ID.
type refusals map[string]string

func (r refusals) note(id string, err error) {
	if id != "" {
		r[id] = strings.ReplaceAll(err.Error(), "\n", "; ")
	}
}

// requestID is a digest of a request.
func requestID[T applicant | ledger.Configuration](request T) string {
	// Both types always encode.
	data, _ := json.Marshal(request)
	return host.Digest(data)[:16]
}

// skipUnreadable keeps one unit's bad value from blocking all the others.
func skipUnreadable[T any](v T, err error) (T, error) {
	if _, bad := errors.AsType[*hook.UnreadableError](err); bad {
		var none T
		return none, nil
	}
	return v, err
}
