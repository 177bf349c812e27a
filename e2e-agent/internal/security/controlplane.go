package security

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"coven/shared/inspect"
)

// shown is a flag as evidence.
func shown(n Node, program inspect.Program, flag string) string {
	if value := n.Processes[program].Flags.Value(flag); value != "" {
		return fmt.Sprintf("%s runs with --%s=%s", program, flag, value)
	}
	return fmt.Sprintf("%s runs without --%s", program, flag)
}

// switchIs wants a flag to be on or off. unset is the program's own default.
func switchIs(program inspect.Program, flag string, unset, want bool) func(Node) []finding {
	return func(n Node) []finding {
		flags, text := n.Processes[program].Flags, shown(n, program, flag)
		if flags.Value(flag) == "" {
			text += fmt.Sprintf(", which is %t by default", unset)
		}
		return one(finding{flags.Bool(flag, unset) == want, text})
	}
}

func authorization(n Node) []finding {
	server := n.Processes[inspect.APIServer]
	modes, source := server.Flags.List("authorization-mode"), "--authorization-mode"
	if file := server.Flags.Value("authorization-config"); file != "" {
		modes, source = nil, file
		for _, a := range server.Authorizers {
			modes = append(modes, a.Type)
		}
	}
	if len(modes) == 0 {
		return one(bad("kube-apiserver has no authorizer, and so allows everything"))
	}
	ok := slices.Contains(modes, "Node") && slices.Contains(modes, "RBAC") && !hasOther(modes, "Node", "RBAC", "Webhook", "AlwaysDeny")
	return one(find(ok, "%s lists %s", source, strings.Join(modes, ", ")))
}

// removalAuthorizer is the one by which a master's agent refuses removed callers.
var removalAuthorizer = inspect.Authorizer{Type: "Webhook", Name: "coven-removed"}

// refusesRemoved wants that authorizer first, since one before it could let a removed caller in.
func refusesRemoved(n Node) []finding {
	all := n.Processes[inspect.APIServer].Authorizers
	if len(all) == 0 {
		return one(bad("%s", shown(n, inspect.APIServer, "authorization-config")))
	}
	return one(find(all[0] == removalAuthorizer, "the first authorizer is %s, of the type %s", all[0].Name, all[0].Type))
}

func pluginEnabled(plugin string) func(Node) []finding {
	return func(n Node) []finding {
		if slices.Contains(n.Processes[inspect.APIServer].Flags.List("enable-admission-plugins"), plugin) {
			return one(good("--enable-admission-plugins has %s", plugin))
		}
		return one(bad("--enable-admission-plugins lacks %s", plugin))
	}
}

// guards are the admission plugins that are on by default, and that access control depends on.
var guards = []string{
	"CertificateApproval", "CertificateSigning", "CertificateSubjectRestriction", "NamespaceLifecycle", "PodSecurity",
	"ResourceQuota", "ServiceAccount", "ValidatingAdmissionPolicy", "ValidatingAdmissionWebhook",
}

func guardPlugins(n Node) (found []finding) {
	for _, plugin := range n.Processes[inspect.APIServer].Flags.List("disable-admission-plugins") {
		if slices.Contains(guards, plugin) {
			found = append(found, bad("--disable-admission-plugins has %s", plugin))
		}
	}
	return append(pluginEnabled("NodeRestriction")(n), orElse(found, good("none of upstream's %d guarding plugins is turned off", len(guards)))...)
}

func revocableTokens(n Node) []finding {
	return slices.Concat(
		one(finding{n.Processes[inspect.APIServer].Flags.Value("token-auth-file") == "", shown(n, inspect.APIServer, "token-auth-file")}),
		switchIs(inspect.APIServer, "enable-bootstrap-token-auth", false, false)(n),
		switchIs(inspect.APIServer, "service-account-lookup", true, true)(n),
	)
}

func verifiesPeers(n Node) (found []finding) {
	for _, flag := range []string{"kubelet-certificate-authority", "etcd-cafile", "requestheader-allowed-names"} {
		found = append(found, finding{n.Processes[inspect.APIServer].Flags.Value(flag) != "", shown(n, inspect.APIServer, flag)})
	}
	return found
}

// separateAuthorities matters because a key in two of the files lets the clients of one pass for those of the other.
func separateAuthorities(n Node) (found []finding) {
	all := n.Processes[inspect.APIServer].Authorities
	for i, a := range all {
		if len(a.Keys) == 0 {
			found = append(found, bad("the file of --%s has no certificate", a.Flag))
		}
		for _, b := range all[:i] {
			if slices.ContainsFunc(a.Keys, func(key string) bool { return slices.Contains(b.Keys, key) }) {
				found = append(found, bad("--%s and --%s trust the same key", b.Flag, a.Flag))
			}
		}
	}
	return orElse(found, find(len(all) > 0, "the API server's %d CA files have no key in common", len(all)))
}

func secretsEncrypted(n Node) (found []finding) {
	for _, s := range n.Secrets {
		if s.Provider == "" {
			found = append(found, bad("etcd holds %s in plain text", count(s.Count, "Secret")))
		} else {
			found = append(found, good("etcd holds %s encrypted with %s", count(s.Count, "Secret"), s.Provider))
		}
	}
	return orElse(found, bad("etcd does not show the Secret that this run made"))
}

// upstreamEndedPods is how many ended pods the controller manager keeps by default.
const upstreamEndedPods = 12500

func endedPods(n Node) []finding {
	const flag = "terminated-pod-gc-threshold"
	kept := n.Processes[inspect.ControllerManager].Flags.Int(flag, upstreamEndedPods)
	if kept <= 0 {
		return one(bad("%s, and so keeps them all", shown(n, inspect.ControllerManager, flag)))
	}
	return one(find(kept < upstreamEndedPods, "%s, and so keeps up to %d", shown(n, inspect.ControllerManager, flag), kept))
}

func (a Admission) String() string {
	const subject = "the dry run of a privileged pod was "
	switch {
	case a.Refused:
		return subject + "refused by Pod Security"
	case a.Failure != "":
		return subject + "refused, but not by Pod Security: " + a.Failure
	case a.Warned:
		return subject + "admitted with a warning"
	}
	return subject + "admitted with no warning"
}

func podSecurityWarns(n Node) []finding {
	return one(finding{n.PrivilegedPod.Warned || n.PrivilegedPod.Refused, n.PrivilegedPod.String()})
}

const privilegedLabel = "pod-security.kubernetes.io/enforce=privileged"

// podSecurityEnforced also lists the namespaces that opt out. That is no fault, since some workloads need it.
func podSecurityEnforced(c Cluster, r *Result) {
	onMasters(func(n Node) []finding { return one(finding{n.PrivilegedPod.Refused, n.PrivilegedPod.String()}) })(c, r)
	for _, namespace := range c.Privileged {
		r.add("", one(good("namespace %s allows privileged pods by its label", namespace)))
	}
}

func noProfiling(n Node) (found []finding) {
	for _, program := range programsOf(n) {
		switch p := n.Processes[program]; {
		case program == inspect.Kubelet:
			found = append(found, kubeletSwitch("enableProfilingHandler", n.Kubelet.EnableProfilingHandler, true, false))
		case program == inspect.Etcd && p.Flags.Value("log-level") == "debug":
			found = append(found, bad("%s, which turns on its profiler", shown(n, program, "log-level")))
		case program == inspect.Etcd:
			found = append(found, switchIs(program, "enable-pprof", false, false)(n)...)
		case p.Config != nil:
			// With a file, the flag is ignored. The scheduler's default is on, and kube-proxy's off.
			on := ptr.Deref(p.Config.EnableProfiling, program == inspect.Scheduler)
			found = append(found, find(!on, "%s has enableProfiling: %t", program, on))
		default:
			found = append(found, switchIs(program, "profiling", program != inspect.KubeProxy, false)(n)...)
		}
	}
	return found
}
