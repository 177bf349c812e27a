package kubeup

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"coven/shared/catalog"
	"coven/shared/spec"
)

func (t *translator) counts() {
	count := func(name string, app *application, least int) {
		t.with(name, func(value string) (err error) {
			if app.units, err = strconv.Atoi(value); err != nil || app.units < least || app.units > spec.MaxUnits {
				return fmt.Errorf("give a whole number from %d to %d", least, spec.MaxUnits)
			}
			return nil
		})
	}
	count("NUM_NODES", t.worker, 0)
	// kube-up adds masters by running again, so this name is Coven's.
	count("NUM_MASTERS", t.master, 1)
}

func (t *translator) features() {
	gates, apis := t.outer("FEATURE_GATES"), t.outer("RUNTIME_CONFIG")
	t.with(gates, func(value string) error { return t.master.add(catalog.OptFeatureGates, value) })
	t.with(apis, func(value string) error { return t.master.add(catalog.OptRuntimeConfig, value) })
	// kube-up does this for that one value only.
	if t.get(gates) == "AllAlpha=true" && t.get(apis) == "" {
		t.check(gates, t.master.add(catalog.OptRuntimeConfig, "api/all=true"))
	}
	admission := t.outer("ADMISSION_CONTROL")
	t.with(admission, func(value string) error { return t.enablePlugins(admission, value) })
	t.with("KUBE_ENABLE_METRICS_SERVER", func(value string) error { return t.master.set("enable-metrics", value) })
}

// retiredPlugins would keep the API server from starting.
var retiredPlugins = []string{"Initializers", "PersistentVolumeLabel", "PodPreset", "PodSecurityPolicy", "SecurityContextDeny"}

func (t *translator) enablePlugins(from, list string) error {
	names, err := catalog.ParsePlugins(list)
	for _, name := range names {
		switch {
		case slices.Contains(retiredPlugins, name):
			t.note(from, name+": Kubernetes no longer has that plugin")
		case name == "ImagePolicyWebhook":
			t.note(from, name+": kube-up's webhook is Google Cloud's; configure your own with "+catalog.OptExtraFiles)
		default:
			err = cmp.Or(err, t.master.add(catalog.OptEnableAdmission, name))
		}
	}
	return err
}

func (t *translator) disablePlugins(from, list string) error {
	names, err := catalog.ParsePlugins(list)
	for _, name := range names {
		if refusal := t.master.check(catalog.OptDisableAdmission, name); refusal != nil {
			t.note(from, "--disable-admission-plugins: "+refusal.Error())
		} else {
			err = cmp.Or(err, t.master.add(catalog.OptDisableAdmission, name))
		}
	}
	return err
}

func (t *translator) network() {
	t.with("CLUSTER_IP_RANGE", func(value string) error { return t.setRange("CLUSTER_IP_RANGE", catalog.OptPodCIDR, value) })
	t.with("SERVICE_CLUSTER_IP_RANGE", func(value string) error {
		return t.setRange("SERVICE_CLUSTER_IP_RANGE", catalog.OptServiceCIDR, value)
	})
	// A job chose its one range to fit kube-up's other, and Coven's may overlap it.
	values := t.master.values
	if pods, services := values[catalog.OptPodCIDR], values[catalog.OptServiceCIDR]; pods != "" || services != "" {
		values[catalog.OptPodCIDR], values[catalog.OptServiceCIDR] = cmp.Or(pods, "10.64.0.0/14"), cmp.Or(services, "10.0.0.0/16")
	}
	t.with(t.outer("DNS_DOMAIN"), func(value string) error { return t.master.set(catalog.OptDNSDomain, value) })
	if mode := t.get("KUBE_PROXY_MODE"); mode != "" {
		t.setProxyMode("KUBE_PROXY_MODE", strings.TrimSpace(mode))
	}
}

func (t *translator) setRange(from, option, value string) error {
	for part := range strings.SplitSeq(value, ",") {
		if _, err := netip.ParsePrefix(part); err != nil {
			return errors.New("it is not an address range; write one like 10.64.0.0/14")
		}
	}
	if t.master.set(option, value) != nil {
		t.note(from, option+" does not take that range; it needs an IPv4 range first, and ranges of a usual size")
	}
	return nil
}

func (t *translator) setProxyMode(from, mode string) {
	if t.master.set(catalog.OptProxyMode, mode) != nil {
		t.note(from, "Coven runs kube-proxy only in the modes nftables and iptables")
	}
}

func (t *translator) nodes() {
	add := func(name, option string, apps ...*application) {
		for _, app := range apps {
			t.with(name, func(value string) error { return app.add(option, value) })
		}
	}
	add(t.outer("NODE_LABELS"), catalog.OptLabels, t.master, t.worker)
	add(t.outer("MASTER_NODE_LABELS"), catalog.OptLabels, t.master)
	add(t.outer("NON_MASTER_NODE_LABELS"), catalog.OptLabels, t.worker)
	add("NODE_TAINTS", catalog.OptTaints, t.worker)
	t.with("REGISTER_MASTER", func(value string) error {
		registers, err := catalog.ParseBool(value)
		if !registers {
			t.note("REGISTER_MASTER", "Coven's masters are always nodes")
		}
		return err
	})
}

// flagVariable holds the value of one flag, less its unit.
type flagVariable struct{ name, flag, unit string }

func (t *translator) flagValues(p program, variables ...flagVariable) {
	for _, v := range variables {
		t.with(v.name, func(value string) error {
			return t.place(p, argument{catalog.Flag{Name: v.flag, Value: value + v.unit}, v.name})
		})
	}
}

func (t *translator) tuning() {
	t.flagValues(program{t.master, catalog.OptAPIArgs},
		flagVariable{"KUBE_APISERVER_REQUEST_TIMEOUT_SEC", "request-timeout", "s"},
		flagVariable{"ETCD_COMPACTION_INTERVAL_SEC", "etcd-compaction-interval", "s"},
		flagVariable{"STORAGE_MEDIA_TYPE", "storage-media-type", ""})
	t.flagValues(program{t.master, catalog.OptControllerManagerArgs},
		flagVariable{"TERMINATED_POD_GC_THRESHOLD", "terminated-pod-gc-threshold", ""},
		flagVariable{"CLUSTER_SIGNING_DURATION", "cluster-signing-duration", ""},
		flagVariable{"RUN_CONTROLLERS", "controllers", ""})
	t.flagValues(program{t.master, catalog.OptEtcdArgs}, flagVariable{"ETCD_QUOTA_BACKEND_BYTES", "quota-backend-bytes", ""})
	t.flagValues(program{t.master, catalog.OptProxyArgs}, flagVariable{"DETECT_LOCAL_MODE", "detect-local-mode", ""})
	for _, app := range []*application{t.master, t.worker} {
		t.flagValues(program{app, catalog.OptKubeletArgs}, flagVariable{"MAX_PODS_PER_NODE", "max-pods", ""}, flagVariable{"EVICTION_HARD", "eviction-hard", ""})
	}
}

const (
	auditSwitch  = "ENABLE_APISERVER_ADVANCED_AUDIT"
	auditPolicy  = "ADVANCED_AUDIT_POLICY"
	auditBackend = "ADVANCED_AUDIT_BACKEND"

	silentPolicy   = "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}"
	metadataPolicy = "{apiVersion: audit.k8s.io/v1, kind: Policy, omitStages: [RequestReceived], rules: [{level: Metadata}]}"
)

var auditFlags = []flagVariable{
	{name: "ADVANCED_AUDIT_LOG_MODE", flag: "audit-log-mode"},
	{name: "ADVANCED_AUDIT_LOG_BUFFER_SIZE", flag: "audit-log-batch-buffer-size"},
	{name: "ADVANCED_AUDIT_LOG_MAX_BATCH_SIZE", flag: "audit-log-batch-max-size"},
	{name: "ADVANCED_AUDIT_LOG_MAX_BATCH_WAIT", flag: "audit-log-batch-max-wait"},
	{name: "ADVANCED_AUDIT_LOG_THROTTLE_QPS", flag: "audit-log-batch-throttle-qps"},
	{name: "ADVANCED_AUDIT_LOG_THROTTLE_BURST", flag: "audit-log-batch-throttle-burst"},
	{name: "ADVANCED_AUDIT_TRUNCATING_BACKEND", flag: "audit-log-truncate-enabled"},
}

// audit is on if the job says so, or tunes it and does not say otherwise, since
// kube-up's test clusters have it on.
func (t *translator) audit() {
	names := []string{auditPolicy, auditBackend}
	for _, v := range auditFlags {
		names = append(names, v.name)
	}
	given := slices.DeleteFunc(names, func(name string) bool { return t.get(name) == "" })
	on := len(given) > 0
	t.with(auditSwitch, func(value string) (err error) {
		if on, err = catalog.ParseBool(value); err != nil || on {
			return err
		}
		// Without a policy the profile's would apply.
		return t.master.set(catalog.OptAuditPolicy, silentPolicy)
	})
	if !on {
		for _, name := range given {
			t.note(name, auditSwitch+" turns auditing off")
		}
		return
	}
	policy := t.get(auditPolicy)
	if policy == "" {
		policy = metadataPolicy
		t.note(auditPolicy, "it is unset, so every request is logged at the level Metadata, in place of kube-up's own policy")
	}
	t.check(auditPolicy, t.master.set(catalog.OptAuditPolicy, policy))
	if backend := strings.TrimSpace(t.get(auditBackend)); backend != "" && backend != "log" {
		t.note(auditBackend, "only the log is kept; "+whyWebhook)
	}
	t.flagValues(program{t.master, catalog.OptAPIArgs}, auditFlags...)
}
