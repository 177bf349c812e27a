package addons

import (
	"encoding/pem"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"
)

func TestWhenACertificateIsIssuedAgain(t *testing.T) {
	const host = "metrics-server.kube-system.svc"
	// The chain ends with its authority, and lasts a year.
	chain, key, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	other, otherKey, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	authorityOf := func(chain []byte) string { _, rest := pem.Decode(chain); return string(rest) }
	ca, now := authorityOf(chain), time.Now()
	for name, c := range map[string]struct{ got, want bool }{
		"a good one":        {serves(chain, key, ca, host, now), true},
		"none":              {serves(nil, nil, ca, host, now), false},
		"another key":       {serves(chain, otherKey, ca, host, now), false},
		"another authority": {serves(chain, key, authorityOf(other), host, now), false},
		"another name":      {serves(chain, key, ca, "other.kube-system.svc", now), false},
		"an old one":        {serves(chain, key, ca, host, now.AddDate(0, 9, 0)), false},
	} {
		if c.got != c.want {
			t.Errorf("%s serves: %t", name, c.got)
		}
	}
}
