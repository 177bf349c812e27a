package harness

import (
	"testing"

	"coven/shared/payload"
	"coven/shared/payload/build"
)

// Built returns a payload other than the default, which must be in the cache.
func Built(t *testing.T, v build.Variant) *payload.Payload {
	t.Helper()
	Must(t, v.Check())
	cache, err := build.DefaultCache()
	Must(t, err)
	p, ok := v.Cached(cache)
	if !ok {
		t.Fatalf("%s lacks a payload that this test needs; run %q", cache, v.Command())
	}
	return p
}
