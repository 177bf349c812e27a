package monitoring

// row is a titled part of the dashboard. The panels of a line share its width, and are of one kind.
type row struct {
	title string
	lines [][]panel
}

type panelType string

const (
	stat  panelType = "stat"
	graph panelType = "timeseries"
)

type panel struct {
	kind        panelType
	title, help string
	// unit is one of Grafana's.
	unit string
	// empty is shown while the queries return nothing.
	empty string
	// badFrom, if not zero, is the value from which a stat is red.
	badFrom float64
	// words are shown in place of some values.
	words   map[int]grafanaWord
	queries []query
}

type query struct{ legend, expr string }

const clustersQuery = `label_values(coven_unit_state, cluster)`

var rows = []row{overviewRow, rolloutRow, etcdRow, cephRow, controlPlaneRow, nodesRow, agentsRow}

var overviewRow = row{"Overview", [][]panel{{
	{kind: stat, title: "Units not active", help: "Those whose agents do not answer count too.", unit: "none", badFrom: 1,
		queries: []query{{"", `count(up{cluster="$cluster", job="coven-agent"}) - (sum(coven_unit_state{cluster="$cluster", state="active"}) or vector(0))`}}},
	{kind: stat, title: "Targets down", unit: "none", badFrom: 1,
		queries: []query{{"", `sum(1 - up{cluster="$cluster"})`}}},
	{kind: stat, title: "etcd's quota used", help: "Of the fullest member.", unit: "percentunit", badFrom: 0.8,
		queries: []query{{"", `max(coven_etcd_size_bytes{cluster="$cluster"} / coven_etcd_quota_bytes{cluster="$cluster"})`}}},
	{kind: stat, title: "Age of the last snapshot", unit: "s", empty: "none yet",
		queries: []query{{"", `time() - max(coven_etcd_snapshot_timestamp_seconds{cluster="$cluster"})`}}},
	{kind: stat, title: "Age of the last backup", help: "Only those at backup-destination count.", unit: "s", empty: "none yet",
		queries: []query{{"", `time() - max(coven_backup_success_timestamp_seconds{cluster="$cluster"})`}}},
	{kind: stat, title: "First certificate expires in", unit: "s",
		queries: []query{{"", `min(coven_certificate_expiry_timestamp_seconds{cluster="$cluster"}) - time()`}}},
}, {
	{kind: graph, title: "Units by state", unit: "none",
		queries: []query{{"{{state}}", `sum by (state) (coven_unit_state{cluster="$cluster"})`}}},
	{kind: graph, title: "Conditions", help: "How many units have each. coven status gives the cause and the fix.", unit: "none", empty: "none",
		queries: []query{
			{"{{code}} ({{severity}})", `sum by (code, severity) (coven_condition{cluster="$cluster"})`},
			{"{{application}}: {{code}} ({{severity}})", `max by (application, code, severity) (coven_application_condition{cluster="$cluster"})`},
		}},
	{kind: graph, title: "Alerts that fire", unit: "none", empty: "none",
		queries: []query{{"{{alertname}}", `sum by (alertname) (ALERTS{cluster="$cluster", alertstate="firing"})`}}},
}}}

var rolloutRow = row{"Rollouts", [][]panel{{
	{kind: stat, title: "Revision", unit: "none",
		queries: []query{{"", `max(coven_spec_revision{cluster="$cluster"})`}}},
	{kind: stat, title: "Rollout", unit: "none", words: map[int]grafanaWord{0: {"done", "green"}, 1: {"under way", "blue"}, 2: {"halted", "red"}},
		queries: []query{{"", `max(coven_rollout_in_progress{cluster="$cluster"} + 2 * coven_rollout_halted{cluster="$cluster"})`}}},
}, {
	{kind: graph, title: "Nodes in the rollout", unit: "none",
		queries: []query{
			{"behind", `max(coven_rollout_units_behind{cluster="$cluster"})`},
			{"in their turn", `max(coven_rollout_turns{cluster="$cluster"})`},
		}},
	{kind: graph, title: "Oldest revision that a unit runs", unit: "none",
		queries: []query{{"{{application}}", `min by (application) (coven_applied_revision{cluster="$cluster"})`}}},
}}}

var etcdRow = row{"etcd", [][]panel{{
	{kind: graph, title: "Database", help: "Defragmenting frees what is not in use.", unit: "bytes",
		queries: []query{
			{"{{instance}} size", `coven_etcd_size_bytes{cluster="$cluster"}`},
			{"{{instance}} in use", `coven_etcd_in_use_bytes{cluster="$cluster"}`},
			{"quota", `min(coven_etcd_quota_bytes{cluster="$cluster"})`},
		}},
	{kind: graph, title: "Time to sync the log, 99th percentile", unit: "s",
		queries: []query{{"{{instance}}", `histogram_quantile(0.99, sum by (instance, le) (rate(etcd_disk_wal_fsync_duration_seconds_bucket{cluster="$cluster"}[$__rate_interval])))`}}},
	{kind: graph, title: "Changes of leader in an hour", unit: "none",
		queries: []query{{"{{instance}}", `increase(etcd_server_leader_changes_seen_total{cluster="$cluster"}[1h])`}}},
}}}

var cephRow = row{"Ceph", [][]panel{{
	{kind: stat, title: "Connection", unit: "none", empty: "no Ceph", words: map[int]grafanaWord{0: {"down", "red"}, 1: {"up", "green"}},
		queries: []query{{"", `max(coven_ceph_up{cluster="$cluster"})`}}},
	{kind: stat, title: "Health", unit: "none", empty: "unknown", words: map[int]grafanaWord{0: {"HEALTH_OK", "green"}, 1: {"HEALTH_WARN", "orange"}, 2: {"HEALTH_ERR", "red"}},
		queries: []query{{"", `max(coven_ceph_health_status{cluster="$cluster"})`}}},
}, {
	{kind: graph, title: "Pool", help: "Replicas are not counted.", unit: "bytes", empty: "no Ceph",
		queries: []query{
			{"used", `max(coven_ceph_pool_used_bytes{cluster="$cluster"})`},
			{"available", `max(coven_ceph_pool_available_bytes{cluster="$cluster"})`},
		}},
}}}

var controlPlaneRow = row{"Control plane", [][]panel{{
	{kind: graph, title: "API requests", unit: "reqps",
		queries: []query{{"{{code}}", `sum by (code) (rate(apiserver_request_total{cluster="$cluster", job="kube-apiserver"}[$__rate_interval]))`}}},
	{kind: graph, title: "API latency, 99th percentile", unit: "s",
		queries: []query{{"{{verb}}", `histogram_quantile(0.99, sum by (verb, le) (rate(apiserver_request_duration_seconds_bucket{cluster="$cluster", job="kube-apiserver", verb!~"WATCH|CONNECT"}[$__rate_interval])))`}}},
}, {
	{kind: graph, title: "Work that waits for the controllers", unit: "none",
		queries: []query{{"{{instance}}", `sum by (instance) (workqueue_depth{cluster="$cluster", job="kube-controller-manager"})`}}},
	{kind: graph, title: "Pods that wait for the scheduler", unit: "none",
		queries: []query{{"{{queue}}", `max by (queue) (scheduler_pending_pods{cluster="$cluster"})`}}},
}}}

var nodesRow = row{"Nodes", [][]panel{{
	{kind: graph, title: "Running pods", unit: "none",
		queries: []query{{"{{instance}}", `kubelet_running_pods{cluster="$cluster"}`}}},
	{kind: graph, title: "Memory in use", unit: "bytes",
		queries: []query{{"{{instance}}", `container_memory_working_set_bytes{cluster="$cluster", job="cadvisor", id="/"}`}}},
}, {
	{kind: graph, title: "Share of time that kube-proxy spends on syncing", unit: "percentunit",
		queries: []query{{"{{instance}}", `sum by (instance) (rate(kubeproxy_sync_proxy_rules_duration_seconds_sum{cluster="$cluster"}[$__rate_interval]))`}}},
	{kind: graph, title: "Packets dropped for NetworkPolicies", unit: "pps", empty: "not enforced",
		queries: []query{{"{{direction}}", `sum by (direction) (rate(coven_network_policy_denied_packets_total{cluster="$cluster"}[$__rate_interval]))`}}},
}}}

var agentsRow = row{"Agents", [][]panel{{
	{kind: graph, title: "Changes and repairs", unit: "ops", empty: "none",
		queries: []query{{"{{instance}}", `sum by (instance) (rate(coven_changes_total{cluster="$cluster"}[$__rate_interval]))`}}},
	{kind: graph, title: "Failed runs of phases", unit: "ops",
		queries: []query{{"{{instance}}", `sum by (instance) (rate(coven_reconcile_errors_total{cluster="$cluster"}[$__rate_interval]))`}}},
	{kind: graph, title: "Peers that gossip has lost", unit: "none",
		queries: []query{{"{{instance}}", `coven_peers{cluster="$cluster", state="lost"}`}}},
}}}
