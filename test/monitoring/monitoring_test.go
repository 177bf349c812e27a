//go:build cluster

package monitoring

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

func TestAlertRules(t *testing.T) {
	promtool(t, "test", "rules", filepath.Join(h.Top, "shared", "monitoring", "testdata", "rules_test.yml"))
}

const bundle = `
applications:
  master:
    charm: coven-master
    num_units: 1
    options: {snapshot-interval: 30s}
  worker:
    charm: coven-worker
    num_units: 1
relations:
  - ["master:kube-control", "worker:kube-control"]
`

var (
	nodeJobs   = []string{"coven-agent", "kubelet", "cadvisor", "kube-proxy"}
	masterJobs = append([]string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd"}, nodeJobs...)
	deployed   = slices.Concat(targetsOf("master/0", masterJobs...), targetsOf("worker/0", nodeJobs...), targetsOf("ceph/0", "coven-agent"))
)

// cluster is the model, with its nodes' addresses and the folder of Prometheus's files.
type cluster struct {
	*h.Model
	master, worker, dir string
}

func TestPrometheusWatchesACluster(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", bundle), "--overlay", h.Bundle("ceph"), h.OnlyAddons(t))
	c := &cluster{m, fmt.Sprint(m.Unit(t, "master/0").Address), fmt.Sprint(m.Unit(t, "worker/0").Address), filepath.Join(t.TempDir(), "for Prometheus")}
	t.Run("the option opens the metrics and restarts nothing", c.opens)
	t.Run("the command writes a reader's files", c.writesFiles)
	config := filepath.Join(c.dir, "prometheus-default.yml")
	promtool(t, "check", "config", config)
	startPrometheus(t, config)

	t.Run("others are refused", c.othersAreRefused)
	t.Run("a reader reads only metrics", c.aReaderReadsOnlyMetrics)
	t.Run("a reader is taken out", c.aReaderIsTakenOut)
	t.Run("backups are scheduled", c.scheduleBackups)
	t.Run("the targets follow the units", c.targetsFollowUnits)
	t.Run("the figures are true", c.figuresAreTrue)
	t.Run("a halted rollout fires its alert", c.haltFiresAlert)
	t.Run("every query of the dashboard has data", c.dashboardHasData)
	t.Run("every metric of the rules exists", c.rulesHaveMetrics)
	t.Run("a rollback ends the alert", c.rollbackEndsAlert)
	t.Run("scrapes go on while etcd hangs", c.scrapesWhileEtcdHangs)
	t.Run("the option closes the metrics again", c.closesAgain)
}

func (c *cluster) opens(t *testing.T) {
	h.Must(t, c.proxiesAreClosed())
	h.Contains(t, c.Fail(t, 1, "monitoring", "config", c.dir), "config master metrics-readers=prometheus")

	before := c.Snapshot(t, "master/0", "worker/0")
	c.Run(t, "config", "master", "metrics-readers=prometheus second")
	before.Untouched(t, c.Model)
}

func (c *cluster) writesFiles(t *testing.T) {
	h.Contains(t, c.Fail(t, 1, "monitoring", "config", c.dir), "prometheus, second")
	h.Contains(t, c.Fail(t, 1, "monitoring", "config", c.dir, "--reader", "third"), `not "third"`)
	t.Log(c.Run(t, "monitoring", "config", c.dir, "--reader", "second"))
	h.Contains(t, c.Fail(t, 1, "monitoring", "config", c.dir, "--reader", "prometheus"), "--overwrite")
	c.Run(t, "monitoring", "config", c.dir, "--reader", "prometheus", "--overwrite")
	key, err := os.Stat(filepath.Join(c.dir, "coven-default.key"))
	h.Must(t, err)
	h.Equal(t, "the key's mode", key.Mode(), 0o600)
}

func (c *cluster) scheduleBackups(t *testing.T) {
	key, err := age.GenerateX25519Identity()
	h.Must(t, err)
	// The folder must be mounted from elsewhere than the master's own disk.
	disk := filepath.Join(t.TempDir(), "disk")
	h.Must(t, exec.CommandContext(t.Context(), "mkfs.ext4", "-q", disk, "32M").Run())
	image, err := os.Open(disk)
	h.Must(t, err)
	defer image.Close()
	h.Must(t, c.Try(image, h.Exec("master/0", "sh", "-ec", "cat >/var/disk; mkdir /mnt/backups; mount -o loop /var/disk /mnt/backups")...).Err())
	c.Run(t, "config", "master", "backup-destination=/mnt/backups", "backup-recipients="+key.Recipient().String())
}

func (c *cluster) targetsFollowUnits(t *testing.T) {
	c.Run(t, "add-unit", "worker")
	awaitTargets(t, deployed, targetsOf("worker/1", nodeJobs...))
	c.Run(t, "remove-unit", "worker/1", "--no-prompt")
	awaitTargets(t, deployed)
}

// figuresAreTrue holds the agents' figures against etcd's own, and against the files.
func (c *cluster) figuresAreTrue(t *testing.T) {
	awaitData(t,
		`coven_etcd_quota_bytes == on (instance) etcd_server_quota_backend_bytes`,
		`abs(coven_etcd_size_bytes / on (instance) etcd_mvcc_db_total_size_in_bytes - 1) < 0.1`,
		`time() - coven_etcd_snapshot_timestamp_seconds < 60`,
		`coven_etcd_snapshot_due_timestamp_seconds - coven_etcd_snapshot_timestamp_seconds == 30`,
		`time() - coven_backup_success_timestamp_seconds < 600`,
		`coven_backup_size_bytes == `+c.Sh(t, "master/0", "find /mnt/backups -name '*.backup' -printf %s"),
		`coven_ceph_up == 1`, `coven_ceph_pool_available_bytes > 2^30`,
		fmt.Sprintf(`coven_ceph_health_status == %d`, slices.Index([]string{"HEALTH_OK", "HEALTH_WARN", "HEALTH_ERR"}, c.Sh(t, "ceph/0", "ceph health | cut -d' ' -f1"))),
		`sum(coven_unit_state{state="active"}) == 3`, `coven_leader == 1`,
		`coven_rollout_in_progress + coven_rollout_halted + coven_rollout_units_behind == 0`,
		`absent(ALERTS{alertstate="firing"})`,
	)
}

const haltAlert = `ALERTS{alertname="CovenRolloutHalted", alertstate="firing", cluster="default"}`

func (c *cluster) haltFiresAlert(t *testing.T) {
	h.Contains(t, c.Fail(t, 1, "config", "worker", "kubelet-extra-args=no-such-flag=1"), "went back to its last good files")
	awaitData(t, haltAlert, `coven_rollout_units_behind == 1`,
		`ALERTS{alertname="CovenUnitFault", instance="worker/0", code="rollout-halted", state="blocked"}`)
}

func (c *cluster) rollbackEndsAlert(t *testing.T) {
	c.Run(t, "rollback")
	awaitData(t, "absent("+haltAlert+")", `coven_rollout_units_behind == 0`)
}

var labelValues = regexp.MustCompile(`^label_values\((\w+), (\w+)\)$`)

// dashboardHasData runs the queries as Grafana would. An alert is firing, so even the panels of faults have data.
func (c *cluster) dashboardHasData(t *testing.T) {
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
		Panels []struct {
			Targets []struct{ Expr string }
		}
	}
	h.Must(t, json.Unmarshal([]byte(c.Run(t, "monitoring", "dashboard")), &dashboard))
	// Grafana's interval for rates is at least four scrapes.
	variables := []string{"$__rate_interval", "1m"}
	for _, v := range dashboard.Templating.List {
		if v.Type == "query" {
			parts := labelValues.FindStringSubmatch(v.Query)
			found, err := ask[[]string]("label/"+parts[2]+"/values", url.Values{"match[]": {parts[1]}})
			h.Must(t, err)
			h.Equal(t, "the values of $"+v.Name, strings.Join(found, " "), "default")
			variables = append(variables, "$"+v.Name, found[0])
		}
	}
	var queries []string
	for _, p := range dashboard.Panels {
		for _, target := range p.Targets {
			queries = append(queries, strings.NewReplacer(variables...).Replace(target.Expr))
		}
	}
	allHaveData(t, queries)
}

var (
	// notMetrics matches the parts of an expression that have other names: strings, labels, ranges, functions and operators.
	notMetrics = regexp.MustCompile(`"[^"]*"|\{[^}]*\}|\[[^]]*\]|\b(by|on|without) ?\([^)]*\)|\b(and|unless|max|min|sum)\b|\w+\(`)
	metricName = regexp.MustCompile(`\b[A-Za-z]\w*`)
)

func (c *cluster) rulesHaveMetrics(t *testing.T) {
	loaded, err := ask[struct {
		Groups []struct {
			Rules []struct{ Name, Query, Health, LastError string }
		}
	}]("rules", nil)
	h.Must(t, err)
	var names []string
	rules := 0
	for _, group := range loaded.Groups {
		for _, rule := range group.Rules {
			if rules++; rule.Health != "ok" {
				t.Errorf("%s is %s: %s", rule.Name, rule.Health, rule.LastError)
			}
			names = append(names, metricName.FindAllString(notMetrics.ReplaceAllString(rule.Query, " "), -1)...)
		}
	}
	h.Equal(t, "the loaded rules, but for the model's own", rules-1, strings.Count(c.Run(t, "monitoring", "rules"), "- alert:"))
	allHaveData(t, slices.Compact(slices.Sorted(slices.Values(names))))
}

// allHaveData names every query that has none.
func allHaveData(t *testing.T, queries []string) {
	t.Helper()
	if len(queries) == 0 {
		t.Fatal("there is no query")
	}
	h.Eventually(t, func() (failed error) {
		for _, q := range queries {
			failed = errors.Join(failed, hasData(q))
		}
		return failed
	})
	for _, q := range queries {
		got, err := values(q)
		h.Must(t, err)
		t.Logf("%.4g from %s", got[:min(len(got), 4)], q)
	}
	t.Logf("all %d have data", len(queries))
}

func (c *cluster) scrapesWhileEtcdHangs(t *testing.T) {
	reader := clientOf(t, credentialIn(t, c.dir))
	etcd := c.Sh(t, "master/0", "pidof etcd")
	c.Sh(t, "master/0", "kill -STOP "+etcd)
	defer c.Sh(t, "master/0", "kill -CONT "+etcd)
	var slowest time.Duration
	// The controllers give up their leases after 10 seconds.
	h.Throughout(t, 4*time.Second, func() error {
		began := time.Now()
		_, body, err := get(plainClient, "http://"+c.master+":7712/metrics")
		slowest = max(slowest, time.Since(began))
		return errors.Join(err, h.Has(body, "coven_etcd_size_bytes", "coven_rollout_halted 0"),
			answers(reader, http.StatusOK, c.onMaster(":7713/targets"), c.onMaster(":7713/metrics/kube-scheduler")))
	})
	t.Logf("the slowest scrape of the agent took %s", slowest)
}
