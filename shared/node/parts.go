package node

import (
	"context"
	"slices"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/templates"
)

const (
	// PartsPhase imports the images of the optional add-ons.
	PartsPhase = "addon-images"
	// dnsHeadStart is the longest that those images wait for the cluster's DNS.
	dnsHeadStart = time.Minute
)

// Parts keeps the images of the optional add-ons in the runtime. The masters have them all in
// their payloads, and a worker fetches those of an add-on when that is turned on.
type Parts struct {
	Archives *Archives

	checked recheck
	// since is when the phase first ran.
	since time.Time
}

// Phase follows the check of the node's Services, so that a new node first spends its time on those.
func (ps *Parts) Phase() phase.Phase {
	return phase.Phase{Name: PartsPhase, Summary: "Fetch and import the images of the optional add-ons that are on", NonBlocking: true, Run: ps.run}
}

func (ps *Parts) run(ctx context.Context, p *phase.Pass) error {
	if ps.since.IsZero() {
		ps.since = time.Now()
	}
	files := partFiles(p.View.Ledger, OpenPayload)
	if len(files) == 0 || !p.Self.Alive() {
		return nil
	}
	if !p.Results.ServicesWork && !p.ByHand && ps.checked == (recheck{}) && time.Since(ps.since) < dnsHeadStart {
		// That check has reported why.
		return nil
	}
	return runtimeOf(p).importImages(ctx, p, &ps.checked, archivesOf(files), func(a archive) error {
		if sum, _, _ := payload.Checksum(a.path); sum == a.SHA256 {
			return nil
		}
		return ps.Archives.fetch(ctx, p, a, "check that a master is in reach")
	})
}

// partFiles lists the images of the add-ons that run, are on trial, or that the spec turns on.
func partFiles(l ledger.Ledger, open func(id string) (*payload.Payload, error)) (files []payloadFile) {
	opened := map[string]*payload.Payload{}
	for _, state := range []ledger.Addons{ledger.AddonsOf(l.Spec), l.Rollout.Applied(), l.Rollout.Addons} {
		options := l.AddonOptions(state)
		for _, a := range templates.Addons {
			if a.Part == nil || !options.Runs(a) {
				continue
			}
			id := state.PayloadOf(a.Name)
			if _, tried := opened[id]; !tried {
				// A node that joined during an upgrade lacks the old payload. Other phases report a lack of the new one.
				opened[id], _ = open(id)
			}
			if opened[id] == nil {
				continue
			}
			for _, f := range opened[id].Files {
				// Two payloads may have different images with the same name. Keep the spec's, which comes first.
				if f.Part == a.Name && f.Image != "" && !slices.ContainsFunc(files, func(other payloadFile) bool { return other.Image == f.Image }) {
					files = append(files, payloadFile{f, opened[id]})
				}
			}
		}
	}
	return files
}

// partPath finds the image of an add-on among the machine's payloads; "" if none has it.
func partPath(sha256 string) string {
	for _, pl := range localPayloads() {
		for _, f := range pl.Files {
			if f.Part != "" && f.SHA256 == sha256 && host.Exists(pl.Path(f.Path)) {
				return pl.Path(f.Path)
			}
		}
	}
	return ""
}
