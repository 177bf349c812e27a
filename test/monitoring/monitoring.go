// Package monitoring tests the metrics, the alert rules and the dashboard with a real Prometheus. "make test-long" runs it.
package monitoring

import (
	"context"
	"path/filepath"

	"coven/shared/debian"
	"coven/test/debs"
)

// Programs returns the folder of prometheus and promtool. They are the distribution's, since conda-forge's
// package lacks promtool. Installing them would start a service on the host.
func Programs(ctx context.Context) (string, error) {
	root, err := debs.Unpack(ctx, "prometheus", "prometheus", func(d debian.Distribution) (string, error) { return d.Sources(ctx) })
	return filepath.Join(root, "usr", "bin"), err
}
