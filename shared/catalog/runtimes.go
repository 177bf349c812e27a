package catalog

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// OptExtraRuntimes names the option that gives a pool's containerd further runtimes.
const OptExtraRuntimes = "extra-runtimes"

// RuncShim is the runtime type of runc, and of every program that takes runc's commands.
const RuncShim = "io.containerd.runc.v2"

// DefaultRuntime is the runtime of pods that name no RuntimeClass.
const DefaultRuntime = "runc"

var extraRuntimes = Option{
	Name: OptExtraRuntimes,
	Description: "More runtimes for containerd, each with a RuntimeClass of its name, as a YAML mapping like {crun: {binary: /usr/bin/crun}}. " +
		"Each may have type, binary, options, pod_annotations and privileged_without_host_devices. Install their programs yourself.",
	parse: into(ParseRuntimes, func(s *Settings, v Runtimes) { s.Runtimes = v }),
}

// Runtimes are a pool's extra runtimes, by their names.
type Runtimes map[string]Runtime

// Names lists the runtimes in order.
func (r Runtimes) Names() []string { return slices.Sorted(maps.Keys(r)) }

// Runtime is one of containerd's runtimes.
type Runtime struct {
	// Type names containerd's shim.
	Type string `json:"type"`
	// Binary is the program that RuncShim runs. For any other type it is the shim itself, and may be empty.
	Binary                       string   `json:"binary"`
	Options                      Mapping  `json:"options"`
	PodAnnotations               []string `json:"pod_annotations"`
	PrivilegedWithoutHostDevices bool     `json:"privileged_without_host_devices"`
}

// Program is what a machine must have for the runtime: a path, or the name by which containerd looks for its shim.
func (r Runtime) Program() string {
	if r.Binary != "" {
		return r.Binary
	}
	parts := strings.Split(r.Type, ".")
	return "containerd-shim-" + strings.Join(parts[max(0, len(parts)-2):], "-")
}

// runcOptions are those that containerd knows for RuncShim. It ignores any other in silence.
type runcOptions struct {
	NoPivotRoot, NoNewKeyring, SystemdCgroup      bool
	IoUid, IoGid                                  uint32 //nolint:revive // They are containerd's names.
	ShimCgroup, Root, CriuImagePath, CriuWorkPath string
}

var runtimeType = regexp.MustCompile(`^[a-z0-9_-]+(\.[a-z0-9_-]+)*\.v\w+$`)

// ParseRuntimes reads the extra-runtimes option.
func ParseRuntimes(s string) (Runtimes, error) {
	m, err := parseMapping(s, "{crun: {binary: /usr/bin/crun}}")
	if err != nil || len(m) == 0 {
		return nil, err
	}
	runtimes := Runtimes{}
	for _, name := range slices.Sorted(maps.Keys(m)) {
		r := Runtime{Type: RuncShim}
		if !strings.HasPrefix(string(m[name]), "{") {
			return nil, fmt.Errorf("runtime %q is not a mapping; write the like of {crun: {binary: /usr/bin/crun}}", name)
		}
		if err := DecodeStrictly(m[name], &r); err != nil {
			return nil, fmt.Errorf("runtime %q: %w", name, err)
		}
		if err := r.check(name); err != nil {
			return nil, fmt.Errorf("runtime %q: %w", name, err)
		}
		runtimes[name] = r
	}
	return runtimes, nil
}

func (r Runtime) check(name string) error {
	switch {
	case !dnsLabel.MatchString(name):
		return errors.New("the name is not valid; use at most 63 lower-case letters, digits and '-'")
	case name == DefaultRuntime:
		return errors.New("that is the name of Coven's own runtime; choose another")
	case !runtimeType.MatchString(r.Type):
		return fmt.Errorf("%q is not a type of containerd's; write the like of io.containerd.runsc.v1, or leave it out for a program that works like runc", r.Type)
	case r.Binary == "" && r.Type == RuncShim:
		return errors.New("it has no binary; give the program's path, or the type of a runtime that brings its own shim")
	case r.Binary != "" && (!path.IsAbs(r.Binary) || strings.ContainsFunc(r.Binary, unicode.IsControl)):
		return fmt.Errorf("binary %q is not an absolute path; write the like of /usr/bin/crun", r.Binary)
	}
	for _, key := range slices.Sorted(maps.Keys(r.Options)) {
		if value := string(r.Options[key]); value == "null" || value[0] == '{' || value[0] == '[' {
			return fmt.Errorf("option %q is not a text, a number, true or false; put nested settings in the file that the shim's ConfigPath names", key)
		}
	}
	if r.Type != RuncShim {
		return nil
	}
	if r.Options["BinaryName"] != nil {
		return errors.New("its options have BinaryName; give that as binary")
	}
	if err := DecodeStrictly(r.Options.JSON(), new(runcOptions)); err != nil {
		return fmt.Errorf("its options: %w", err)
	}
	return nil
}
