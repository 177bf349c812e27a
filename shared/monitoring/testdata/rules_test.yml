# Tests of the alert rules, for "promtool test rules". test/monitoring runs them.
rule_files: [../rules.yml, ../model-rules.yml]
evaluation_interval: 1m
tests:
  - name: discovery fails from the start, and then works
    interval: 1m
    input_series:
      - {series: 'up{cluster="a", instance="master/0", job="coven-agent"}', values: _x10 1x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: CovenNoTargets, exp_alerts: []}
      - eval_time: 6m
        alertname: CovenNoTargets
        exp_alerts:
          - exp_labels: {job: coven-agent, severity: critical}
            exp_annotations:
              summary: Prometheus knows of no Coven agent.
              description: Service discovery fails. Check the option metrics-readers, the reader's certificate and the masters' port 7713.
      - {eval_time: 15m, alertname: CovenNoTargets, exp_alerts: []}

  - name: a machine is off, and another's scheduler fails
    interval: 1m
    input_series:
      - {series: 'up{cluster="a", instance="worker/0", job="coven-agent"}', values: 0x20}
      - {series: 'up{cluster="a", instance="worker/0", job="kubelet"}', values: 0x20}
      - {series: 'up{cluster="a", instance="master/0", job="coven-agent"}', values: 1x20}
      - {series: 'up{cluster="a", instance="master/0", job="kube-scheduler"}', values: 0x20}
      - {series: 'up{cluster="a", instance="master/0", job="etcd"}', values: 1x20}
      - {series: 'up{cluster="foreign", instance="x", job="kubelet"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: CovenAgentDown, exp_alerts: []}
      - eval_time: 6m
        alertname: CovenAgentDown
        exp_alerts:
          - exp_labels: {cluster: a, instance: worker/0, job: coven-agent, severity: critical}
            exp_annotations:
              summary: The agent of worker/0 does not answer.
              description: See coven status. If the unit was removed, run coven monitoring config again and reload Prometheus.
      - {eval_time: 4m, alertname: CovenComponentDown, exp_alerts: []}
      - eval_time: 6m
        alertname: CovenComponentDown
        exp_alerts:
          - exp_labels: {cluster: a, instance: master/0, job: kube-scheduler, severity: warning}
            exp_annotations:
              summary: kube-scheduler on master/0 cannot be scraped.
              description: See coven status, and the error on Prometheus's page of targets.

  - name: a fault lasts through a repair, while another unit only waits
    interval: 1m
    input_series:
      - {series: 'coven_condition{cluster="a", instance="worker/0", code="kubelet-down", severity="error"}', values: 1 1 1 stale 1x40}
      - {series: 'coven_unit_state{cluster="a", instance="worker/0", state="active"}', values: 0x44}
      - {series: 'coven_condition{cluster="a", instance="master/0", code="rollout", severity="waiting"}', values: 1x44}
      - {series: 'coven_unit_state{cluster="a", instance="master/0", state="active"}', values: 0x44}
      - {series: 'coven_unit_state{cluster="a", instance="master/1", state="active"}', values: 1x44}
    alert_rule_test:
      - {eval_time: 4m, alertname: CovenUnitFault, exp_alerts: []}
      - eval_time: 6m
        alertname: CovenUnitFault
        exp_alerts:
          - exp_labels: {cluster: a, instance: worker/0, code: kubelet-down, state: error, severity: critical}
            exp_annotations:
              summary: worker/0 has the fault kubelet-down.
              description: coven status gives the cause and the fix.
      - {eval_time: 29m, alertname: CovenUnitStuck, exp_alerts: []}
      - eval_time: 31m
        alertname: CovenUnitStuck
        exp_alerts:
          - exp_labels: {cluster: a, instance: master/0, severity: warning}
            exp_annotations:
              summary: master/0 has not been active for 30 minutes.
              description: coven status says what it waits for.

  - name: warnings
    interval: 1m
    input_series:
      - {series: 'coven_condition{cluster="a", instance="worker/0", code="no-resolver", severity="warning"}', values: 1x40}
      - {series: 'coven_condition{cluster="a", instance="master/0", code="dns-unchecked", severity="info"}', values: 1x40}
      - {series: 'coven_condition{cluster="a", instance="master/0", code="backup-failed", severity="warning"}', values: 1x35 stale}
    alert_rule_test:
      - {eval_time: 29m, alertname: CovenUnitWarning, exp_alerts: []}
      - eval_time: 31m
        alertname: CovenUnitWarning
        exp_alerts:
          - exp_labels: {cluster: a, instance: worker/0, code: no-resolver, severity: warning}
            exp_annotations:
              summary: worker/0 has the warning no-resolver.
              description: coven status gives the cause and the fix.
      - {eval_time: 9m, alertname: CovenBackupFailed, exp_alerts: []}
      - eval_time: 11m
        alertname: CovenBackupFailed
        exp_alerts:
          - exp_labels: {cluster: a, severity: warning}
            exp_annotations:
              summary: The scheduled backup fails.
              description: coven status gives the cause and the fix.
      - {eval_time: 38m, alertname: CovenBackupFailed, exp_alerts: []}

  - name: gossip is cut
    interval: 1m
    input_series:
      - {series: 'coven_peers{cluster="a", instance="master/0", state="lost"}', values: 1x20}
      - {series: 'coven_peers{cluster="a", instance="worker/0", state="lost"}', values: 2x20}
      - {series: 'coven_peers{cluster="b", instance="master/0", state="lost"}', values: 0x20}
      - {series: 'coven_peers{cluster="b", instance="master/0", state="alive"}', values: 3x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: CovenPeersLost, exp_alerts: []}
      - eval_time: 11m
        alertname: CovenPeersLost
        exp_alerts:
          - exp_labels: {cluster: a, severity: warning}
            exp_annotations:
              summary: Some units do not answer gossip.
              description: If their agents run, check the network and the gossip ports between the machines.

  - name: of two short-lived certificates, one is not renewed
    interval: 1m
    input_series:
      - {series: 'coven_certificate_expiry_timestamp_seconds{cluster="a", instance="master/0", certificate="apiserver"}', values: 86400x20}
      - {series: 'coven_certificate_expiry_timestamp_seconds{cluster="a", instance="master/0", certificate="ca"}', values: 300000000x20}
      - {series: 'coven_certificate_expiry_timestamp_seconds{cluster="a", instance="worker/0", certificate="kubelet-client"}', values: 86400x20}
      - {series: 'coven_condition{cluster="a", instance="master/0", code="renewal-late", severity="warning"}', values: _x10 1x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: CovenCertificateExpiresSoon, exp_alerts: []}
      - eval_time: 15m
        alertname: CovenCertificateExpiresSoon
        exp_alerts:
          - exp_labels: {cluster: a, instance: master/0, certificate: apiserver, severity: critical}
            exp_annotations:
              summary: The certificate apiserver of master/0 expires within a week, and was not renewed.
              description: coven status says what holds up the renewal.

  - name: a reader's certificate has 30 days and 10 minutes left
    interval: 1m
    input_series:
      - {series: 'coven_metrics_reader_expiry_timestamp_seconds{cluster="a", instance="master/0", reader="prometheus"}', values: 2592600x20}
      - {series: 'coven_metrics_reader_expiry_timestamp_seconds{cluster="a", instance="worker/0", reader="prometheus"}', values: 2592600x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: CovenReaderCertificateExpiresSoon, exp_alerts: []}
      - eval_time: 11m
        alertname: CovenReaderCertificateExpiresSoon
        exp_alerts:
          - exp_labels: {cluster: a, reader: prometheus, severity: warning}
            exp_annotations:
              summary: The certificate of the reader prometheus expires within 30 days.
              description: Run coven monitoring config again and reload Prometheus.

  - name: a master is lost, and then the quorum
    interval: 1m
    input_series:
      - {series: 'coven_leader{cluster="a", instance="master/0"}', values: 1x20 0x20}
      - {series: 'coven_leader{cluster="a", instance="master/1"}', values: 0x41}
      - {series: 'coven_leader{cluster="b", instance="master/0"}', values: 1x41}
      - {series: 'coven_application_condition{cluster="a", instance="master/0", code="quorum-at-risk", severity="warning"}', values: 1x20}
      - {series: 'coven_application_condition{cluster="b", instance="master/0", code="lone-master", severity="info"}', values: 1x41}
      - {series: 'coven_condition{cluster="a", instance="master/0", code="etcd-no-quorum", severity="waiting"}', values: _x21 1x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: CovenQuorumAtRisk, exp_alerts: []}
      - eval_time: 16m
        alertname: CovenQuorumAtRisk
        exp_alerts:
          - exp_labels: {cluster: a, severity: warning}
            exp_annotations:
              summary: The next loss of a master would end etcd's quorum.
              description: Mend or replace the master that is not healthy, or add one.
      - {eval_time: 22m, alertname: CovenEtcdNoQuorum, exp_alerts: []}
      - eval_time: 24m
        alertname: CovenEtcdNoQuorum
        exp_alerts:
          - exp_labels: {cluster: a, instance: master/0, severity: critical}
            exp_annotations:
              summary: etcd on master/0 reaches no majority.
              description: Bring the other masters back. If they are gone for good, run the action recover-quorum.
      - {eval_time: 25m, alertname: CovenNoLeader, exp_alerts: []}
      - eval_time: 27m
        alertname: CovenNoLeader
        exp_alerts:
          - exp_labels: {cluster: a, severity: critical}
            exp_annotations:
              summary: No master leads.
              description: Rollouts, add-ons, volumes and backups have stopped. See coven status.

  - name: etcd fills
    interval: 1m
    input_series:
      - {series: 'coven_etcd_size_bytes{cluster="a", instance="master/0"}', values: 790x15 850x15 960x15}
      - {series: 'coven_etcd_quota_bytes{cluster="a", instance="master/0"}', values: 1000x47}
    alert_rule_test:
      - {eval_time: 15m, alertname: CovenEtcdFilling, exp_alerts: []}
      - eval_time: 30m
        alertname: CovenEtcdFilling
        exp_alerts:
          - exp_labels: {cluster: a, instance: master/0, severity: warning}
            exp_annotations:
              summary: etcd on master/0 uses 85% of its quota.
              description: Delete objects, or raise the option etcd-quota.
      - {eval_time: 30m, alertname: CovenEtcdNearlyFull, exp_alerts: []}
      - eval_time: 35m
        alertname: CovenEtcdNearlyFull
        exp_alerts:
          - exp_labels: {cluster: a, instance: master/0, severity: critical}
            exp_annotations:
              summary: etcd on master/0 uses 96% of its quota, at which all writes stop.
              description: Delete objects, or raise the option etcd-quota.

  - name: one master has a slow disk and fails requests
    interval: 1m
    input_series:
      - {series: 'up{cluster="a", instance="master/0", job="coven-agent"}', values: 1x20}
      - {series: 'up{cluster="a", instance="master/1", job="coven-agent"}', values: 1x20}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{cluster="a", instance="master/0", job="etcd", le="0.256"}', values: 0+50x20}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{cluster="a", instance="master/0", job="etcd", le="1.024"}', values: 0+100x20}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{cluster="a", instance="master/0", job="etcd", le="+Inf"}', values: 0+100x20}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{cluster="a", instance="master/1", job="etcd", le="0.256"}', values: 0+100x20}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{cluster="a", instance="master/1", job="etcd", le="1.024"}', values: 0+100x20}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{cluster="a", instance="master/1", job="etcd", le="+Inf"}', values: 0+100x20}
      - {series: 'apiserver_request_total{cluster="a", instance="master/0", job="kube-apiserver", code="200"}', values: 0+90x20}
      - {series: 'apiserver_request_total{cluster="a", instance="master/0", job="kube-apiserver", code="503"}', values: 0+10x20}
      - {series: 'apiserver_request_total{cluster="a", instance="master/1", job="kube-apiserver", code="200"}', values: 0+60x20}
      - {series: 'apiserver_request_total{cluster="a", instance="master/1", job="kube-apiserver", code="404"}', values: 0+39x20}
      - {series: 'apiserver_request_total{cluster="a", instance="master/1", job="kube-apiserver", code="500"}', values: 0+1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: CovenEtcdSlowDisk, exp_alerts: []}
      - eval_time: 15m
        alertname: CovenEtcdSlowDisk
        exp_alerts:
          - exp_labels: {cluster: a, instance: master/0, severity: warning}
            exp_annotations:
              summary: etcd on master/0 takes over half a second to sync its log.
              description: Give /var/lib/etcd a faster disk, or one of its own.
      - {eval_time: 9m, alertname: CovenAPIErrors, exp_alerts: []}
      - eval_time: 15m
        alertname: CovenAPIErrors
        exp_alerts:
          - exp_labels: {cluster: a, instance: master/0, severity: warning}
            exp_annotations:
              summary: The API server on master/0 fails 10% of its requests.
              description: Check etcd, admission webhooks and aggregated APIs.

  - name: a rollout halts, and is taken back
    interval: 1m
    input_series:
      - {series: 'coven_rollout_halted{cluster="a", instance="master/0"}', values: 0x4 1x4 0x4}
      - {series: 'coven_rollout_halted{cluster="a", instance="master/1"}', values: 0x4 1x4 0x4}
    alert_rule_test:
      - {eval_time: 4m, alertname: CovenRolloutHalted, exp_alerts: []}
      - eval_time: 5m
        alertname: CovenRolloutHalted
        exp_alerts:
          - exp_labels: {cluster: a, severity: warning}
            exp_annotations:
              summary: A change failed its trial, and its rollout is halted.
              description: coven status gives the cause. Mend it and run the action resume-rollout, or run coven rollback.
      - {eval_time: 10m, alertname: CovenRolloutHalted, exp_alerts: []}

  - name: one long rollout moves, and another does not
    interval: 1m
    input_series:
      - {series: 'coven_rollout_in_progress{cluster="a", instance="master/0"}', values: 0 1x90}
      - {series: 'coven_rollout_units_behind{cluster="a", instance="master/0"}', values: 0 3x90}
      - {series: 'coven_rollout_in_progress{cluster="b", instance="master/0"}', values: 0 1x90}
      - {series: 'coven_rollout_units_behind{cluster="b", instance="master/0"}', values: 0 100-1x90}
    alert_rule_test:
      - {eval_time: 50m, alertname: CovenRolloutStuck, exp_alerts: []}
      - eval_time: 65m
        alertname: CovenRolloutStuck
        exp_alerts:
          - exp_labels: {cluster: a, severity: warning}
            exp_annotations:
              summary: A rollout has moved no node for over 30 minutes.
              description: coven status says what it waits for.

  - name: a snapshot and a backup are due after 10 minutes, and come after 80
    interval: 1m
    input_series:
      - {series: 'coven_etcd_snapshot_due_timestamp_seconds{cluster="a", instance="master/0"}', values: 600x79 26400x10}
      - {series: 'coven_etcd_snapshot_due_timestamp_seconds{cluster="a", instance="master/1"}', values: 21600x90}
      - {series: 'coven_backup_due_timestamp_seconds{cluster="a", instance="master/0"}', values: 600x79 91200x10}
      - {series: 'coven_backup_due_timestamp_seconds{cluster="a", instance="master/1"}', values: 600x90}
    alert_rule_test:
      - {eval_time: 69m, alertname: CovenSnapshotOverdue, exp_alerts: []}
      - eval_time: 72m
        alertname: CovenSnapshotOverdue
        exp_alerts:
          - exp_labels: {cluster: a, instance: master/0, severity: warning}
            exp_annotations:
              summary: master/0 is an hour late with its snapshot of etcd.
              description: coven status gives the cause, such as a full disk.
      - {eval_time: 81m, alertname: CovenSnapshotOverdue, exp_alerts: []}
      - {eval_time: 69m, alertname: CovenBackupOverdue, exp_alerts: []}
      - eval_time: 72m
        alertname: CovenBackupOverdue
        exp_alerts:
          - exp_labels: {cluster: a, severity: critical}
            exp_annotations:
              summary: The scheduled backup is an hour late.
              description: If all masters were lost now, more would be lost than backup-interval allows. See coven status.
      - {eval_time: 81m, alertname: CovenBackupOverdue, exp_alerts: []}

  - name: Ceph fills, gets worse and stops
    interval: 1m
    input_series:
      - {series: 'coven_ceph_up{cluster="a", instance="master/0"}', values: 1x59 0x10}
      - {series: 'coven_ceph_health_status{cluster="a", instance="master/0"}', values: 0x19 1x19 2x19 stale}
      - {series: 'coven_ceph_pool_used_bytes{cluster="a", instance="master/0"}', values: 70x19 90x39 stale}
      - {series: 'coven_ceph_pool_available_bytes{cluster="a", instance="master/0"}', values: 30x19 10x39 stale}
    alert_rule_test:
      - {eval_time: 19m, alertname: CovenCephFilling, exp_alerts: []}
      - eval_time: 31m
        alertname: CovenCephFilling
        exp_alerts:
          - exp_labels: {cluster: a, severity: warning}
            exp_annotations:
              summary: Ceph's pool is 90% full.
              description: Delete volumes or snapshots, or give Ceph more disks.
      - {eval_time: 19m, alertname: CovenCephWarning, exp_alerts: []}
      - eval_time: 36m
        alertname: CovenCephWarning
        exp_alerts:
          - exp_labels: {cluster: a, severity: warning}
            exp_annotations:
              summary: Ceph reports HEALTH_WARN.
              description: coven status names the checks that fail.
      - {eval_time: 39m, alertname: CovenCephError, exp_alerts: []}
      - eval_time: 43m
        alertname: CovenCephError
        exp_alerts:
          - exp_labels: {cluster: a, severity: critical}
            exp_annotations:
              summary: Ceph reports HEALTH_ERR.
              description: coven status names the checks that fail.
      - {eval_time: 59m, alertname: CovenCephDown, exp_alerts: []}
      - eval_time: 63m
        alertname: CovenCephDown
        exp_alerts:
          - exp_labels: {cluster: a, severity: critical}
            exp_annotations:
              summary: Ceph does not answer.
              description: Volumes cannot be made or attached. Check Ceph's monitors, and the network to them.

  - name: one of two clusters has no targets at first
    interval: 1m
    input_series:
      - {series: 'up{cluster="a", instance="master/0", job="coven-agent"}', values: 1x20}
      - {series: 'up{cluster="MODEL", instance="master/0", job="coven-agent"}', values: _x10 1x10}
    alert_rule_test:
      - {eval_time: 6m, alertname: CovenNoTargets, exp_alerts: []}
      - eval_time: 6m
        alertname: CovenClusterMissing
        exp_alerts:
          - exp_labels: {cluster: MODEL, job: coven-agent, severity: critical}
            exp_annotations:
              summary: Prometheus knows of no agent of MODEL.
              description: Service discovery fails. Check the option metrics-readers, the reader's certificate and the masters' port 7713.
      - {eval_time: 15m, alertname: CovenClusterMissing, exp_alerts: []}
