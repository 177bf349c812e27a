package kubeup

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"coven/shared/catalog"
)

// argument is a flag, with the variable that it comes from.
type argument struct {
	catalog.Flag
	from string
}

// program is a component on the machines of one application.
type program struct {
	app    *application
	option string
}

const (
	sharedLevel = "TEST_CLUSTER_LOG_LEVEL"
	contentType = "TEST_CLUSTER_API_CONTENT_TYPE"
)

// arguments reads each program's log level and test arguments, in kube-up's order.
func (t *translator) arguments() {
	kubelet := []string{"KUBE_KUBELET_EXTRA_ARGS", "KUBELET_TEST_ARGS", contentType}
	for _, p := range []struct {
		program
		level     string
		variables []string
	}{
		{program{t.master, catalog.OptAPIArgs}, "API_SERVER_TEST_LOG_LEVEL", []string{"APISERVER_TEST_ARGS", "TEST_CLUSTER_DELETE_COLLECTION_WORKERS", "TEST_CLUSTER_MAX_REQUESTS_INFLIGHT"}},
		{
			program{t.master, catalog.OptControllerManagerArgs}, "CONTROLLER_MANAGER_TEST_LOG_LEVEL",
			[]string{"KUBE_CONTROLLER_MANAGER_TEST_ARGS", "CONTROLLER_MANAGER_TEST_ARGS", "TEST_CLUSTER_RESYNC_PERIOD", contentType},
		},
		{program{t.master, catalog.OptSchedulerArgs}, "SCHEDULER_TEST_LOG_LEVEL", []string{"SCHEDULER_TEST_ARGS", contentType}},
		{program{t.master, catalog.OptProxyArgs}, "KUBEPROXY_TEST_LOG_LEVEL", []string{"KUBEPROXY_TEST_ARGS", contentType}},
		{program{t.master, catalog.OptKubeletArgs}, "KUBELET_TEST_LOG_LEVEL", append(slices.Clip(kubelet), "MASTER_KUBELET_TEST_ARGS")},
		{program{t.worker, catalog.OptKubeletArgs}, "KUBELET_TEST_LOG_LEVEL", append(slices.Clip(kubelet), "NODE_KUBELET_TEST_ARGS")},
	} {
		if t.get(sharedLevel) != "" && t.get(p.level) == "" {
			p.level = sharedLevel
		}
		for _, name := range append([]string{p.level}, p.variables...) {
			t.flagsOf(name, p.program)
		}
	}
	t.flagsOf("ETCD_EXTRA_ARGS", program{t.master, catalog.OptEtcdArgs})
}

func (t *translator) flagsOf(name string, p program) {
	t.with(name, func(value string) error {
		flags, err := splitFlags(value)
		for _, f := range flags {
			if err := t.place(p, argument{f, name}); err != nil {
				return fmt.Errorf("--%s: %w", f.Name, err)
			}
		}
		return err
	})
}

var (
	// shellWord takes an unclosed quote as a word by itself.
	shellWord = regexp.MustCompile(`(?:[^\s"']|"[^"]*"|'[^']*')+|["']`)
	quoted    = regexp.MustCompile(`"([^"]*)"|'([^']*)'`)
	dashed    = regexp.MustCompile(`(?s)^--?([a-zA-Z][\w.-]*)(=.*)?$`)
)

// splitFlags reads a command line. Its errors quote no value, which may be a secret.
func splitFlags(s string) (flags []catalog.Flag, err error) {
	awaitsValue := false
	for i, w := range shellWord.FindAllString(s, -1) {
		if w == `"` || w == "'" {
			return nil, errors.New("a quote in it never closes; close it")
		}
		w = quoted.ReplaceAllString(w, "$1$2")
		switch match := dashed.FindStringSubmatch(w); {
		case match != nil:
			value, hasValue := strings.CutPrefix(match[2], "=")
			if awaitsValue = !hasValue; awaitsValue {
				value = "true"
			}
			flags = append(flags, catalog.Flag{Name: strings.ReplaceAll(match[1], "_", "-"), Value: value})
		case awaitsValue && w != `\`:
			flags[len(flags)-1].Value, awaitsValue = w, false
		default:
			return nil, fmt.Errorf("its word %d is not a flag; write the like of --v=4", i+1)
		}
	}
	return flags, nil
}

// word is a flag as an option of extra arguments takes it.
func word(f catalog.Flag) string {
	quote := ""
	if strings.ContainsAny(f.Value, ` "'`) {
		if quote = `"`; strings.Contains(f.Value, quote) {
			quote = "'"
		}
	}
	return f.Name + "=" + quote + f.Value + quote
}

// fields are the flags that Coven takes only as fields of a configuration.
var fields = map[string]map[string]string{
	catalog.OptKubeletArgs: {
		"cpu-manager-policy":      "cpuManagerPolicy",
		"memory-manager-policy":   "memoryManagerPolicy",
		"topology-manager-policy": "topologyManagerPolicy",
		"topology-manager-scope":  "topologyManagerScope",
		"reserved-cpus":           "reservedSystemCPUs",
	},
	catalog.OptProxyArgs: {
		"profiling":                "enableProfiling",
		"metrics-bind-address":     "metricsBindAddress",
		"config-sync-period":       "configSyncPeriod",
		"kube-api-qps":             "clientConnection.qps",
		"kube-api-burst":           "clientConnection.burst",
		"kube-api-content-type":    "clientConnection.contentType",
		"detect-local-mode":        "detectLocalMode",
		"iptables-sync-period":     "iptables.syncPeriod",
		"iptables-min-sync-period": "iptables.minSyncPeriod",
		"conntrack-tcp-be-liberal": "conntrack.tcpBeLiberal",
	},
}

var (
	configOf = map[string]string{catalog.OptKubeletArgs: catalog.OptKubeletConfig, catalog.OptProxyArgs: catalog.OptProxyConfig}
	fileFlag = regexp.MustCompile(`(^|-)(file|config)$`)
	// listFlags add up when they are repeated.
	listFlags = []string{"feature-gates", "controllers"}
)

// place puts a flag where Coven takes it, or in the notes.
func (t *translator) place(p program, arg argument) error {
	if moved, err := t.move(p, arg); moved {
		return err
	}
	if field := fields[p.option][arg.Name]; field != "" {
		return p.app.configure(configOf[p.option], field, arg.Value)
	}
	if read, err := catalog.ParseFlags(word(arg.Flag)); err != nil || !slices.Equal(read, []catalog.Flag{arg.Flag}) {
		return errors.New("its value has both kinds of quote, or a character that does not print; remove that")
	}
	if err := p.app.check(p.option, word(arg.Flag)); err != nil {
		t.note(arg.from, "--"+strings.TrimPrefix(err.Error(), "cannot take "))
		return nil
	}
	if fileFlag.MatchString(arg.Name) && strings.HasPrefix(arg.Value, "/") && arg.Name != "log-file" {
		t.note(arg.from, "--"+arg.Name+": it names a file of kube-up's machines; add the flag to "+p.option+" once Coven's have one, as by "+catalog.OptExtraFiles)
		return nil
	}
	var kept []argument
	for _, old := range p.app.flags[p.option] {
		switch {
		case old.Name != arg.Name:
			kept = append(kept, old)
		case slices.Contains(listFlags, arg.Name):
			arg.Value = old.Value + "," + arg.Value
		case old.from == arg.from:
			// Only the program knows whether a repeat adds or replaces.
			kept = append(kept, old)
		case old.Value != arg.Value:
			t.note(old.from, "--"+old.Name+": "+arg.from+" overrides it in "+p.option)
		}
	}
	p.app.flags[p.option] = append(kept, arg)
	return nil
}

// move handles the flags that have options of their own.
func (t *translator) move(p program, arg argument) (moved bool, err error) {
	switch arg.Name {
	case "runtime-config":
		err = t.master.add(catalog.OptRuntimeConfig, arg.Value)
	case "enable-admission-plugins", "admission-control":
		err = t.enablePlugins(arg.from, arg.Value)
	case "disable-admission-plugins":
		err = t.disablePlugins(arg.from, arg.Value)
	case "service-cluster-ip-range":
		err = t.setRange(arg.from, catalog.OptServiceCIDR, arg.Value)
	case "cluster-cidr":
		err = t.setRange(arg.from, catalog.OptPodCIDR, arg.Value)
	case "cluster-domain":
		err = t.master.set(catalog.OptDNSDomain, arg.Value)
	case "proxy-mode":
		t.setProxyMode(arg.from, arg.Value)
	case "node-labels":
		err = p.app.add(catalog.OptLabels, arg.Value)
	case "register-with-taints":
		err = p.app.add(catalog.OptTaints, arg.Value)
	case "cloud-provider":
		t.note(arg.from, "--cloud-provider: "+whyCloud)
	case "feature-gates":
		// The option of that name is for all programs, and this flag is for one.
		if p.option != catalog.OptProxyArgs {
			return false, nil
		}
		var gates catalog.Switches
		gates, err = catalog.ParseFeatureGates(arg.Value)
		for name, on := range gates {
			err = errors.Join(err, p.app.configure(catalog.OptProxyConfig, "featureGates."+name, fmt.Sprint(on)))
		}
	default:
		return false, nil
	}
	return true, err
}
