package master

import (
	"crypto/x509"
	"testing"
	"time"

	"coven/shared/relation"
)

func TestTimeToRenew(t *testing.T) {
	const day = 24 * time.Hour
	made := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	cert := &x509.Certificate{NotBefore: made, NotAfter: made.Add(360 * day)}
	for name, c := range map[string]struct {
		age              time.Duration
		unit             relation.Unit
		othersWell, want bool
	}{
		"fresh":                      {0, "master/23", true, false},
		"due":                        {240*day + time.Minute, "master/0", true, true},
		"due, but after another":     {240*day + time.Minute, "master/1", true, false},
		"due while another is down":  {300 * day, "master/0", false, false},
		"about to expire regardless": {355 * day, "master/0", false, true},
		"made by a clock far ahead":  {-30 * day, "master/0", false, true},
	} {
		if got := timeToRenew(cert, made.Add(c.age), c.unit, c.othersWell); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
