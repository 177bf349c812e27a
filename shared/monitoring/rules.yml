# Alert rules for clusters that Coven deploys. They expect the labels job, cluster and instance
# as "coven monitoring config" sets them. One copy serves any number of clusters.
groups:
  - name: coven-units
    rules:
      - alert: CovenNoTargets
        expr: absent(up{job="coven-agent"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus knows of no Coven agent.
          description: Service discovery fails. Check the option metrics-readers, the reader's certificate and the masters' port 7713.

      - alert: CovenAgentDown
        expr: up{job="coven-agent"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The agent of {{ $labels.instance }} does not answer.
          description: See coven status. If the unit was removed, run coven monitoring config again and reload Prometheus.

      # A unit whose agent is down too has the alert above. kube-proxy is left to the condition kube-proxy-down:
      # while no master leads, it is listed as a target even in a cluster that runs none.
      - alert: CovenComponentDown
        expr: |
          up{job=~"kube-apiserver|kube-controller-manager|kube-scheduler|etcd|kubelet"} == 0
          and on (cluster, instance) up{job="coven-agent"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} cannot be scraped."
          description: See coven status, and the error on Prometheus's page of targets.

      # A condition is missing for a moment while the agent tries a repair, so these rules look back a minute.
      # A condition's own severity moves to the label state, since an alert's severity is for routing.
      - alert: CovenUnitFault
        expr: label_replace(max_over_time(coven_condition{severity=~"error|blocked"}[1m]), "state", "$1", "severity", "(.*)")
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has the fault {{ $labels.code }}."
          description: coven status gives the cause and the fix.

      - alert: CovenUnitStuck
        expr: |
          max without (state) (coven_unit_state{state="active"}) == 0
          unless on (cluster, instance) ALERTS{alertname="CovenUnitFault", alertstate="firing"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not been active for 30 minutes."
          description: coven status says what it waits for.

      # The warnings that are left out have alerts of their own.
      - alert: CovenUnitWarning
        expr: max_over_time(coven_condition{severity="warning", code!~"backup-failed|backup-overdue|etcd-nearly-full"}[1m])
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has the warning {{ $labels.code }}."
          description: coven status gives the cause and the fix.

      - alert: CovenPeersLost
        expr: max by (cluster) (coven_peers{state="lost"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some units do not answer gossip.
          description: If their agents run, check the network and the gossip ports between the machines.

      # Certificates can be set to last less than a week, so a near end alone is no fault.
      - alert: CovenCertificateExpiresSoon
        expr: |
          coven_certificate_expiry_timestamp_seconds - time() < 7 * 86400
          and on (cluster, instance) coven_condition{code=~"renewal-late|authority-expires"}
        labels: {severity: critical}
        annotations:
          summary: The certificate {{ $labels.certificate }} of {{ $labels.instance }} expires within a week, and was not renewed.
          description: coven status says what holds up the renewal.

      - alert: CovenReaderCertificateExpiresSoon
        expr: min by (cluster, reader) (coven_metrics_reader_expiry_timestamp_seconds) - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: The certificate of the reader {{ $labels.reader }} expires within 30 days.
          description: Run coven monitoring config again and reload Prometheus.

  - name: coven-control-plane
    rules:
      - alert: CovenNoLeader
        expr: max by (cluster) (coven_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No master leads.
          description: Rollouts, add-ons, volumes and backups have stopped. See coven status.

      - alert: CovenQuorumAtRisk
        expr: max by (cluster) (coven_application_condition{code="quorum-at-risk"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The next loss of a master would end etcd's quorum.
          description: Mend or replace the master that is not healthy, or add one.

      - alert: CovenEtcdNoQuorum
        expr: max by (cluster, instance) (max_over_time(coven_condition{code="etcd-no-quorum"}[1m]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: etcd on {{ $labels.instance }} reaches no majority.
          description: Bring the other masters back. If they are gone for good, run the action recover-quorum.

      - alert: CovenEtcdFilling
        expr: coven_etcd_size_bytes / coven_etcd_quota_bytes >= 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: etcd on {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its quota.
          description: Delete objects, or raise the option etcd-quota.

      - alert: CovenEtcdNearlyFull
        expr: coven_etcd_size_bytes / coven_etcd_quota_bytes >= 0.95
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: etcd on {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its quota, at which all writes stop.
          description: Delete objects, or raise the option etcd-quota.

      - alert: CovenEtcdSlowDisk
        expr: |
          histogram_quantile(0.99, sum by (cluster, instance, le) (rate(etcd_disk_wal_fsync_duration_seconds_bucket{job="etcd"}[5m]))) > 0.5
          and on (cluster, instance) up{job="coven-agent"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: etcd on {{ $labels.instance }} takes over half a second to sync its log.
          description: Give /var/lib/etcd a faster disk, or one of its own.

      - alert: CovenAPIErrors
        expr: |
          sum by (cluster, instance) (rate(apiserver_request_total{job="kube-apiserver", code=~"5.."}[5m]))
          / sum by (cluster, instance) (rate(apiserver_request_total{job="kube-apiserver"}[5m])) > 0.05
          and on (cluster, instance) up{job="coven-agent"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API server on {{ $labels.instance }} fails {{ $value | humanizePercentage }} of its requests.
          description: Check etcd, admission webhooks and aggregated APIs.

  - name: coven-rollouts
    rules:
      - alert: CovenRolloutHalted
        expr: max by (cluster) (coven_rollout_halted) == 1
        labels: {severity: warning}
        annotations:
          summary: A change failed its trial, and its rollout is halted.
          description: coven status gives the cause. Mend it and run the action resume-rollout, or run coven rollback.

      - alert: CovenRolloutStuck
        expr: |
          max by (cluster) (coven_rollout_in_progress) == 1
          and max by (cluster) (changes(coven_rollout_units_behind[30m])) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A rollout has moved no node for over 30 minutes.
          description: coven status says what it waits for.

  - name: coven-backups
    rules:
      - alert: CovenSnapshotOverdue
        expr: time() - coven_etcd_snapshot_due_timestamp_seconds > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is an hour late with its snapshot of etcd."
          description: coven status gives the cause, such as a full disk.

      - alert: CovenBackupFailed
        expr: max by (cluster) (max_over_time(coven_condition{code="backup-failed"}[1m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The scheduled backup fails.
          description: coven status gives the cause and the fix.

      - alert: CovenBackupOverdue
        expr: time() - max by (cluster) (coven_backup_due_timestamp_seconds) > 0
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: The scheduled backup is an hour late.
          description: If all masters were lost now, more would be lost than backup-interval allows. See coven status.

  - name: coven-ceph
    rules:
      - alert: CovenCephDown
        expr: max by (cluster) (coven_ceph_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Ceph does not answer.
          description: Volumes cannot be made or attached. Check Ceph's monitors, and the network to them.

      - alert: CovenCephWarning
        expr: max by (cluster) (coven_ceph_health_status) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Ceph reports HEALTH_WARN.
          description: coven status names the checks that fail.

      - alert: CovenCephError
        expr: max by (cluster) (coven_ceph_health_status) == 2
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Ceph reports HEALTH_ERR.
          description: coven status names the checks that fail.

      - alert: CovenCephFilling
        expr: max by (cluster) (coven_ceph_pool_used_bytes / (coven_ceph_pool_used_bytes + coven_ceph_pool_available_bytes)) >= 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Ceph's pool is {{ $value | humanizePercentage }} full.
          description: Delete volumes or snapshots, or give Ceph more disks.
