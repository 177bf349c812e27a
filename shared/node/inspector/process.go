package inspector

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"sigs.k8s.io/yaml"

	"coven/shared/host"
	"coven/shared/inspect"
	"coven/shared/node/cri"
)

// process is a running program, with its whole command line.
type process struct {
	program inspect.Program
	pid     int
	flags   inspect.Flags
	// mounts is nil for a process outside any container.
	mounts []cri.Mount
}

func serviceProcess(ctx context.Context, program inspect.Program, unit string) (process, error) {
	out, err := host.Output(host.Command(ctx, "systemctl", "show", "--property=MainPID", "--value", unit))
	if err != nil {
		return process{}, fmt.Errorf("cannot find the process of %s: %w", program, err)
	}
	// systemd gives 0 for a service that is down.
	pid, _ := strconv.Atoi(strings.TrimSpace(out))
	if pid == 0 {
		return process{}, fmt.Errorf("%s does not run", program)
	}
	return openProcess(program, cri.Process{PID: pid})
}

// containerProcess returns a process with no PID if the program does not run.
func containerProcess(ctx context.Context, runtime cri.Socket, program inspect.Program, node string) (process, error) {
	pod := string(program) + "-"
	if program != inspect.KubeProxy {
		pod += node
	}
	found, err := runtime.FindProcess(ctx, pod, string(program))
	if err != nil || found.PID == 0 {
		return process{}, err
	}
	return openProcess(program, found)
}

func openProcess(program inspect.Program, found cri.Process) (process, error) {
	proc, err := procfs.NewProc(found.PID)
	var args []string
	if err == nil {
		args, err = proc.CmdLine()
	}
	if err != nil || len(args) == 0 {
		return process{}, fmt.Errorf("%s ended while it was read", program)
	}
	return process{program: program, pid: found.PID, flags: inspect.ParseFlags(args[1:]), mounts: found.Mounts}, nil
}

// hostPath is the machine's path of a file that the process names. It is empty for a file that exists only in a container.
func (p process) hostPath(path string) string {
	if p.mounts == nil {
		return path
	}
	var nearest cri.Mount
	for _, m := range p.mounts {
		if (path == m.Container || strings.HasPrefix(path, m.Container+"/")) && len(m.Container) > len(nearest.Container) {
			nearest = m
		}
	}
	if nearest.Host == "" {
		return ""
	}
	return filepath.Join(nearest.Host, strings.TrimPrefix(path, nearest.Container))
}

// read returns the file that a flag names, as the process sees it.
func (p process) read(flag string) ([]byte, error) {
	data, err := os.ReadFile(filepath.Join("/proc", strconv.Itoa(p.pid), "root", p.flags.Value(flag)))
	if err != nil {
		return nil, fmt.Errorf("cannot read the file of %s --%s: %w", p.program, flag, errors.Unwrap(err))
	}
	return data, nil
}

// decode reads the YAML file that a flag names. Without the flag it does nothing.
func decode[T any](p process, flag string) (value T, err error) {
	if p.flags.Value(flag) == "" {
		return value, nil
	}
	data, err := p.read(flag)
	if err == nil && yaml.Unmarshal(data, &value) != nil {
		// The parser's own error may quote the file.
		err = fmt.Errorf("the file of %s --%s is not in the expected form", p.program, flag)
	}
	return value, err
}

// describe returns what may leave the node.
func (p process) describe(ctx context.Context) (d inspect.Process, err error) {
	d.Flags = p.flags.Public()
	switch p.program {
	case inspect.KubeProxy:
		d.Config, err = decode[*inspect.Config](p, "config")
		return d, err
	case inspect.Scheduler:
		d.Config, err = decode[*inspect.Config](p, "config")
	case inspect.APIServer:
		err = p.describeAPIServer(&d)
	}
	ports, failure := p.probePorts(ctx)
	d.Ports = ports
	return d, errors.Join(err, failure)
}

func (p process) describeAPIServer(d *inspect.Process) error {
	authorization, err := decode[struct{ Authorizers []inspect.Authorizer }](p, "authorization-config")
	policy, failure := decode[struct{ Rules []inspect.AuditRule }](p, "audit-policy-file")
	d.Authorizers, d.AuditRules = authorization.Authorizers, policy.Rules
	errs := []error{err, failure}
	for _, flag := range []string{"client-ca-file", "requestheader-client-ca-file", "etcd-cafile"} {
		bundle, err := p.read(flag)
		d.Authorities, errs = append(d.Authorities, inspect.Authority{Flag: flag, Keys: keyDigests(bundle)}), append(errs, err)
	}
	return errors.Join(errs...)
}

// keyDigests names the public key of each certificate in a PEM file.
func keyDigests(bundle []byte) (digests []string) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			digests = append(digests, host.Digest(cert.RawSubjectPublicKeyInfo)[:16])
		}
	}
	return digests
}
