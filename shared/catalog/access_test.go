package catalog

import (
	"testing"
	"time"
)

func TestParseTTL(t *testing.T) {
	for text, want := range map[string]time.Duration{"": 0, "90s": 90 * time.Second, "8h": 8 * time.Hour, "30d": 30 * day, "365d": MaxTTL} {
		if got, err := ParseTTL(text); got != want || err != nil {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
	for _, text := range []string{"0", "0d", "-1h", "-1d", "8", "d", "1.5d", "366d", "9000h", "99999999999d", "soon"} {
		if got, err := ParseTTL(text); err == nil {
			t.Errorf("%q: got %s", text, got)
		}
	}
}
