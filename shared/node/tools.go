package node

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/host"
)

const (
	// toolsDir is on the PATH of a login shell.
	toolsDir     = "/usr/local/bin"
	crictlConfig = "/etc/crictl.yaml"
	crictlMark   = "# Coven wrote this file, and removes it with the node.\n"

	codeToolsNotSetUp health.Code = "tools-not-set-up"
)

// tools are the payload's programs for an operator who logs in. Older payloads lack them.
var tools = []string{"crictl", "etcdctl"}

// setUpTools makes the tools work with no path and no flags. It replaces nothing
// that the machine already has. The node works without them, so a failure is only a warning.
func setUpTools(_ context.Context, p *phase.Pass) error {
	warn := func(err error) {
		if err != nil {
			p.Report(health.Warning(codeToolsNotSetUp, "cannot set up crictl and etcdctl: %v", err).
				WithFix("make %s and /etc writable, or run the programs from %s", toolsDir, host.BinDir))
		}
	}
	for _, name := range tools {
		if link := filepath.Join(toolsDir, name); host.Exists(host.Bin(name)) && !host.Exists(link) {
			warn(p.Replace(link, "link "+link, func() error { return os.Symlink(host.Bin(name), link) }))
		}
	}
	if host.Exists(host.Bin("crictl")) && !host.Exists(crictlConfig) {
		// crictl's own timeout of 2 seconds is too short for a busy node.
		config := fmt.Appendf(nil, "%sruntime-endpoint: %[2]q\nimage-endpoint: %[2]q\ntimeout: 10\n", crictlMark, "unix://"+string(runtimeOf(p).Socket))
		warn(p.Write(host.Public(crictlConfig, config)))
	}
	return nil
}

// removeTools removes what setUpTools made, and nothing else.
func removeTools(_ context.Context, p *phase.Pass) error {
	var paths []string
	for _, name := range tools {
		link := filepath.Join(toolsDir, name)
		if target, _ := os.Readlink(link); target == host.Bin(name) {
			paths = append(paths, link)
		}
	}
	if bytes.HasPrefix(host.Content(crictlConfig), []byte(crictlMark)) {
		paths = append(paths, crictlConfig)
	}
	return p.Remove(paths...)
}
