package node

import (
	"context"
	"regexp"
	"strconv"
	"time"

	"coven/shared/health"
	"coven/shared/host"
)

const (
	codeUnregistered health.Code = "node-unregistered"
	// registerGracePeriod is how long a missing Node counts as part of a normal start.
	registerGracePeriod = 20 * time.Second
)

// registration follows a kubelet that has no Node.
type registration struct {
	// missing is when the Node was first seen to be missing, and restarted when the kubelet was last restarted for it.
	missing, restarted time.Time
}

// explain returns a waiting status during the grace period, and then the reason from the kubelet's log.
func (r *registration) explain(ctx context.Context) error {
	if r.missing.IsZero() {
		r.missing = time.Now()
	}
	if time.Since(r.missing) < registerGracePeriod {
		return errUnregistered
	}
	// A journal that cannot be read only leaves the reason out.
	log, _ := host.Output(host.Command(ctx, "journalctl", "--boot", "--lines=500", "--output=cat", "_SYSTEMD_UNIT="+kubeletUnit))
	if reason := refusalIn(log); reason != "" {
		return health.Failed(codeUnregistered, "the kubelet cannot register its node: %s", reason)
	}
	return errUnregistered
}

var refusal = regexp.MustCompile(`"Unable to register node with API server[^"]*" err=("(?:[^"\\]|\\.)*")`)

// refusalIn finds the newest reason in the kubelet's log; "" if there is none.
func refusalIn(log string) (reason string) {
	for _, match := range refusal.FindAllStringSubmatch(log, -1) {
		reason, _ = strconv.Unquote(match[1])
	}
	return reason
}
