package ceph

import (
	"fmt"
	"strconv"
	"strings"
)

// Mark opens each configuration file that Coven wrote.
const Mark = "# Written by Coven's ceph-agent, which undoes any change.\n"

const (
	mib     = 1 << 20
	osdSize = 20 << 30
)

type setting struct{ name, value string }

type section struct {
	name     string
	settings []setting
}

func render(sections []section) string {
	var b strings.Builder
	for _, s := range sections {
		fmt.Fprintf(&b, "\n[%s]\n", s.name)
		for _, setting := range s.settings {
			fmt.Fprintf(&b, "%s = %s\n", setting.name, setting.value)
		}
	}
	return b.String()
}

func size(bytes int64) string { return strconv.FormatInt(bytes, 10) }

// ClientConfig lets root's ceph, rbd and rados commands find the cluster.
func (c Cluster) ClientConfig() []byte {
	return []byte(Mark + render([]section{{"global", []setting{{"fsid", c.FSID}, {"mon_host", c.monitorVector()}}}, c.adminSection()}))
}

func (c Cluster) adminSection() section {
	return section{"client." + adminUser, []setting{{"keyring", c.path("keyring")}}}
}

// Config is the daemons' configuration. It suits Ceph 16 to 19, each of which
// ignores the settings that it does not know.
func (c Cluster) Config() []byte {
	daemon := func(d Daemon, settings ...setting) section {
		return section{string(d), append([]setting{
			{string(d) + "_data", c.path(string(d))}, {"keyring", c.path(string(d), "keyring")}, {"admin_socket", d.Socket()},
		}, settings...)}
	}
	return []byte(Mark + render([]section{
		{"global", []setting{
			{"fsid", c.FSID},
			{"mon_host", c.monitorVector()},
			{"ms_bind_ipv4", strconv.FormatBool(c.Address.Is4())},
			{"ms_bind_ipv6", strconv.FormatBool(c.Address.Is6())},
			{"auth_allow_insecure_global_id_reclaim", "false"},
			{"run_dir", RunDir},
			{"crash_dir", c.path("crash")},
			// Errors go to the journal, and nothing fills a file.
			{"log_to_file", "false"},
			{"mon_cluster_log_to_file", "false"},
			{"mon_cluster_log_to_stderr", "false"},
			// One OSD holds one copy, and that is no cause for a warning.
			{"osd_pool_default_size", "1"},
			{"osd_pool_default_min_size", "1"},
			{"osd_crush_chooseleaf_type", "0"},
			{"mon_allow_pool_size_one", "true"},
			{"mon_warn_on_pool_no_redundancy", "false"},
			{"osd_pool_default_pg_num", "8"},
			{"osd_pool_default_pg_autoscale_mode", "off"},
			{"mon_pg_warn_max_object_skew", "0"},
			// The disk is the machine's, so a low percentage of free space may still be plenty.
			{"mon_data_avail_warn", "0"},
			{"mon_data_avail_crit", "0"},
			{"mgr_stats_period", "2"},
		}},
		daemon(Mon,
			// Batching changes only spares other monitors, and there are none.
			setting{"paxos_propose_interval", "0.05"},
			setting{"paxos_min_wait", "0.01"},
			setting{"mon_tick_interval", "1"},
			setting{"mgr_initial_modules", "iostat"},
			setting{"mon_memory_autotune", "false"},
			setting{"rocksdb_cache_size", size(32 * mib)},
		),
		daemon(OSD,
			setting{"public_addr", c.Monitor()},
			setting{"cluster_addr", c.Monitor()},
			setting{"osd_objectstore", "bluestore"},
			setting{"bluestore_block_create", "true"},
			setting{"bluestore_block_size", size(osdSize)},
			setting{"bluestore_cache_autotune", "false"},
			setting{"bluestore_cache_size", size(128 * mib)},
			// A file on a busy disk is slow at times, and the warning would last a day.
			setting{"bluestore_slow_ops_warn_threshold", "1000000"},
			// The default scheduler runs a benchmark before the OSD serves.
			setting{"osd_op_queue", "wpq"},
		),
		daemon(Mgr,
			setting{"public_addr", c.Monitor()},
			// The manager otherwise loads each of these, though none is in use.
			setting{"mgr_disabled_modules", "alerts influx insights localpool mirroring nfs osd_perf_query osd_support " +
				"prometheus restful selftest snap_schedule stats telegraf test_orchestrator zabbix"},
		),
		daemon(MDS,
			setting{"public_addr", c.Monitor()},
			setting{"mds_cache_memory_limit", size(256 * mib)},
		),
		c.adminSection(),
	}))
}
