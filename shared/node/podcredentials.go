package node

import (
	"context"
	"encoding/pem"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/pki"
)

// maxCredentialBytes is far above the size of a token or of a bundle of authorities.
const maxCredentialBytes = 64 << 10

// podCredentials is the phase that tells a rotation whether the node's pods have their new tokens and authorities.
func podCredentials() phase.Phase {
	return phase.Phase{
		Name: "pod-credentials", Summary: "During a rotation: report the pods that still hold an old token or authority", NonBlocking: true,
		Run: func(_ context.Context, p *phase.Pass) error {
			r := p.View.Keys.Rotation
			if p.Record.Keys == nil {
				return nil
			}
			bag := *p.Record.Keys
			p.Record.Keys, bag.StalePods = &bag, ""
			if r == nil || r.Stage != ledger.Reissuing || !r.ReachesPods() || p.Setup.Keys != p.View.Keys.Now.Step || p.Trial {
				return nil
			}
			control, err := agent.Control(p)
			if err != nil || !p.View.TrustsCA(control.CA) {
				return err
			}
			if stale := stalePods(os.DirFS(kubeletDir+"/pods"), r.OldTokens, control.CA); len(stale) > 0 {
				bag.StalePods = podName(stale[0]) + health.AndOthers(len(stale)-1)
			} else {
				bag.PodsAt = p.Setup.Keys
			}
			return nil
		},
	}
}

// stalePods lists the UIDs of the pods whose projected volumes hold a token of the old key, or only the older authority of a bundle.
func stalePods(pods fs.FS, oldTokens, bundle string) (uids []string) {
	_, newer := pem.Decode([]byte(bundle))
	older := strings.TrimSuffix(bundle, string(newer))
	isStale := func(text string) bool {
		return oldTokens != "" && pki.SignedWith(text) == oldTokens || len(newer) > 0 && strings.Contains(text, older) && !strings.Contains(text, string(newer))
	}
	// The pattern is well formed, and a pod that ends meanwhile holds nothing.
	volumes, _ := fs.Glob(pods, "*/volumes/kubernetes.io~projected/*/..data")
	for _, volume := range volumes {
		uid, _, _ := strings.Cut(volume, "/")
		_ = fs.WalkDir(pods, volume, func(name string, d fs.DirEntry, err error) error {
			if err != nil || !d.Type().IsRegular() || len(uids) > 0 && uids[len(uids)-1] == uid {
				return nil //nolint:nilerr // See above.
			}
			if info, err := d.Info(); err == nil && info.Size() <= maxCredentialBytes {
				if data, err := fs.ReadFile(pods, name); err == nil && isStale(string(data)) {
					uids = append(uids, uid)
				}
			}
			return nil
		})
	}
	return uids
}

// podName reads a pod's name from its folder of logs, which is NAMESPACE_NAME_UID.
func podName(uid string) string {
	for _, dir := range host.Glob("/var/log/pods/*_" + uid) {
		if parts := strings.Split(filepath.Base(dir), "_"); len(parts) == 3 {
			return path.Join(parts[0], parts[1])
		}
	}
	return "with UID " + uid
}
