kind: Deployment
name: snapshot-controller
merge:
  spec:
    # Snapshots only wait while it is away, so one replica does. Upstream's delay is for missing
    # CustomResourceDefinitions, which the masters apply first.
    replicas: 1
    minReadySeconds: null
    template:
      spec:
        priorityClassName: system-cluster-critical
        tolerations:
          - {key: CriticalAddonsOnly, operator: Exists}
          - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
          - {key: node.kubernetes.io/unreachable, effect: NoExecute, tolerationSeconds: 30}
          - {key: node.kubernetes.io/not-ready, effect: NoExecute, tolerationSeconds: 30}
        securityContext:
          runAsNonRoot: true
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: snapshot-controller
            image: __SNAPSHOT_CONTROLLER_IMAGE__
            # A node may get the image after the pod. A failed pull would back off for minutes.
            imagePullPolicy: Never
            args:
              - --leader-election=true
              # A snapshot that was waiting for a restore is deleted soon after it, and not up to five minutes later.
              - --retry-interval-max=15s
              # The driver takes no snapshots of groups.
              - --feature-gates=CSIVolumeGroupSnapshot=false,ReleaseLeaderElectionOnExit=true
            resources:
              requests: {cpu: 10m, memory: 32Mi}
            securityContext:
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities:
                drop: [ALL]
