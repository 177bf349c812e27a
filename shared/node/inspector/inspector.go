// Package inspector looks at what really runs on a node, for the security checks. It reads no option and
// changes nothing. It connects only to sockets that the node's own Kubernetes programs listen on.
package inspector

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/inspect"
	"coven/shared/ledger"
	"coven/shared/network"
	"coven/shared/node/cri"
	"coven/shared/node/kubeadm"
	"coven/shared/spec"
)

// Inspector answers the call at inspect.Path.
type Inspector struct {
	Replica *agent.Replica
	// KubeletUnit is the name of the kubelet's service.
	KubeletUnit string
	// Settings lists further files and folders from which the node's programs take orders. Some may not exist.
	Settings []string
}

// Route is the call.
func (in *Inspector) Route() agent.Route {
	return agent.Route{
		Pattern: "GET " + inspect.Path,
		Allow:   func(c agent.Caller) bool { return mayInspect(c, in.Replica.Ledger().Spec) },
		Handle: agent.JSON(func(ctx context.Context, _ agent.Caller, _ struct{}) (inspect.Node, error) {
			return in.inspect(ctx, in.Replica.Grant()), nil
		}),
	}
}

func mayInspect(c agent.Caller, s spec.Spec) bool {
	return c.Operator || c.Role == catalog.E2E && c.Alive() && s.Controlled(c.Unit.App())
}

func (in *Inspector) inspect(ctx context.Context, self ledger.Grant) inspect.Node {
	found, files := inspect.Node{Processes: map[inspect.Program]inspect.Process{}}, fileSet{}
	running, err := in.findProcesses(ctx, self, files)
	problems := []error{err}
	for _, p := range running {
		found.Processes[p.program], err = p.describe(ctx)
		problems = append(problems, err, p.addFiles(files))
		if p.program == inspect.APIServer {
			found.Secrets, err = p.storedSecrets(ctx)
			problems = append(problems, err)
		}
	}
	problems = append(problems, files.add(api.StateDir(self.Role), inspect.Credential))
	for _, path := range []string{network.ConfPath, host.UnitPath(in.KubeletUnit)} {
		problems = append(problems, unlessMissing(files.add(path, inspect.NodeConfig)))
	}
	for _, path := range append([]string{kubeadm.Dir, host.ConfigDir, host.BinDir}, in.Settings...) {
		problems = append(problems, files.addTree(path))
	}
	found.Files = files.sorted()
	if err := errors.Join(problems...); err != nil {
		found.Problems = strings.Split(err.Error(), "\n")
	}
	return found
}

// findProcesses asks systemd and the runtime. A search by name would also find the users' pods that run an etcd or an API server.
func (in *Inspector) findProcesses(ctx context.Context, self ledger.Grant, files fileSet) ([]process, error) {
	kubelet, err := serviceProcess(ctx, inspect.Kubelet, in.KubeletUnit)
	if err != nil {
		return nil, err
	}
	running := []process{kubelet}
	socket, err := kubelet.addKubeletFiles(files)
	if err != nil {
		return running, err
	}
	programs := []inspect.Program{inspect.KubeProxy}
	if self.Role == catalog.Master {
		programs = append(programs, inspect.ControlPlane...)
	}
	var errs []error
	for _, program := range programs {
		p, err := containerProcess(ctx, cri.Socket(socket), program, self.Node)
		switch {
		case err != nil:
			errs = append(errs, err)
		case p.pid != 0:
			running = append(running, p)
		case program != inspect.KubeProxy:
			// A cluster may do without kube-proxy, but not without these.
			errs = append(errs, fmt.Errorf("%s does not run", program))
		}
	}
	return running, errors.Join(errs...)
}
