package node

import (
	"context"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"

	strictjson "sigs.k8s.io/json"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/host"
)

const codeRuntimeMissing health.Code = "runtime-missing"

// runtimeSettings is one runtime in containerd's configuration.
type runtimeSettings struct {
	Type                         string   `toml:"runtime_type"`
	Path                         string   `toml:"runtime_path,omitempty"`
	PodAnnotations               []string `toml:"pod_annotations,omitempty"`
	PrivilegedWithoutHostDevices bool     `toml:"privileged_without_host_devices,omitempty"`
	// Options are the shim's own, so their names and types are not known here.
	Options map[string]any `toml:"options,omitempty"`
}

// renderRuntimes returns Coven's runc and a pool's extra runtimes.
func renderRuntimes(extra catalog.Runtimes) (map[string]runtimeSettings, error) {
	all := catalog.Runtimes{catalog.DefaultRuntime: {Type: catalog.RuncShim, Binary: host.Bin("runc")}}
	maps.Copy(all, extra)
	rendered := map[string]runtimeSettings{}
	for name, r := range all {
		s := runtimeSettings{Type: r.Type, Path: r.Binary, PodAnnotations: r.PodAnnotations, PrivilegedWithoutHostDevices: r.PrivilegedWithoutHostDevices}
		if r.Type == catalog.RuncShim {
			// The kubelet uses the systemd driver.
			s.Path, s.Options = "", map[string]any{"BinaryName": r.Binary, "SystemdCgroup": true}
		}
		if len(r.Options) > 0 {
			if err := strictjson.UnmarshalCaseSensitivePreserveInts(r.Options.JSON(), &s.Options); err != nil {
				return nil, fmt.Errorf("cannot render the options of runtime %s: %w", name, err)
			}
		}
		rendered[name] = s
	}
	return rendered, nil
}

// offerRuntimes publishes the extra runtimes that this node can run, for the masters to label its Node.
// A missing program fails no trial, since installing it needs no further change.
func offerRuntimes(_ context.Context, p *phase.Pass) error {
	app := p.Self.Unit.App()
	runtimes := p.Spec.Runtimes(app)
	p.Record.Runtimes = nil
	for _, name := range runtimes.Names() {
		if program := runtimes[name].Program(); installed(program) {
			p.Record.Runtimes = append(p.Record.Runtimes, name)
		} else {
			p.Report(health.Blocked(codeRuntimeMissing, "runtime %s needs the program %s, which is missing or not executable", name, program).
				WithFix("install it on this machine, or correct option %s of %s", catalog.OptExtraRuntimes, app))
		}
	}
	return nil
}

// installed looks for a program as containerd does: by its path, on the PATH that all services have, or beside containerd.
func installed(program string) bool {
	_, err := exec.LookPath(program)
	if err != nil && !filepath.IsAbs(program) {
		_, err = exec.LookPath(host.Bin(program))
	}
	return err == nil
}
