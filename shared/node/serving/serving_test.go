package serving

import (
	"errors"
	"strings"
	"testing"
	"time"

	"coven/shared/health"
)

func TestAFailedProbeIsJudgedByItsAgeAndTheLeadersWord(t *testing.T) {
	noProxy, noDNS := observation{kubeProxy: errors.New("refused")}, observation{dns: errors.New("silence")}
	webhook := health.List{health.Blocked(health.KubeProxyAddon, "webhook deny.example.com refuses its pods").WithFix("mend it")}
	crash := health.List{health.Failed(health.DNSAddon, "unknown directive").Healing()}
	for name, c := range map[string]struct {
		seen     observation
		leader   health.List
		lasted   time.Duration
		code     health.Code
		severity health.Severity
		words    string
		heals    bool
	}{
		"starting":          {noProxy, nil, time.Second, health.KubeProxyDown, health.SeverityWaiting, "refused", false},
		"refused":           {noProxy, webhook, time.Second, health.KubeProxyDown, health.SeverityBlocked, "deny.example.com refuses its pods; mend it", false},
		"another's refusal": {noDNS, webhook, time.Second, health.DNSDown, health.SeverityWaiting, "silence", false},
		"crashing":          {noDNS, crash, time.Second, health.DNSDown, health.SeverityWaiting, "unknown directive", false},
		"long silent":       {noDNS, nil, 2 * startGracePeriod, health.DNSDown, health.SeverityError, "check the network", true},
	} {
		if got := judge(c.seen, c.leader, c.lasted); got.Code != c.code || got.Severity != c.severity || got.Heals != c.heals || !strings.Contains(got.Error(), c.words) {
			t.Errorf("%s: got %#v", name, got)
		}
	}
}
