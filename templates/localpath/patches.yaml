kind: Namespace
name: local-path-storage
merge:
  metadata:
    labels:
      # The helper pods mount a folder of the host.
      pod-security.kubernetes.io/enforce: privileged
      pod-security.kubernetes.io/warn: privileged
      pod-security.kubernetes.io/audit: privileged
---
kind: StorageClass
name: local-path
merge:
  metadata:
    annotations:
      # Unlike a hostPath volume, a local one obeys fsGroup, and fails if its folder is gone.
      defaultVolumeType: local
---
kind: StorageClass
name: local-path
when: no-ceph
merge:
  metadata:
    annotations:
      storageclass.kubernetes.io/is-default-class: "true"
---
kind: ConfigMap
name: local-path-config
merge:
  data:
    config.json: |
      {
        "nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/var/lib/local-volumes"]}],
        "setupCommand": "/toolbox",
        "teardownCommand": "/toolbox"
      }
    setup: null
    teardown: null
    helperPod.yaml: |
      apiVersion: v1
      kind: Pod
      metadata:
        name: helper-pod
        labels:
          k8s-app: local-path-provisioner
      spec:
        priorityClassName: system-node-critical
        automountServiceAccountToken: false
        tolerations:
          - operator: Exists
        containers:
          - name: helper-pod
            image: localhost/coven/toolbox:v1
            imagePullPolicy: IfNotPresent
            # Only root can delete the files of any user. It keeps DAC_OVERRIDE and FOWNER
            # for that, which the provisioner would not let a pod add after dropping ALL.
            securityContext:
              runAsUser: 0
              runAsGroup: 0
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              seccompProfile:
                type: RuntimeDefault
              # Under SELinux no other type may change the host's folder, or another pod's files.
              seLinuxOptions:
                type: spc_t
              capabilities:
                drop: [AUDIT_WRITE, CHOWN, FSETID, KILL, MKNOD, NET_BIND_SERVICE, NET_RAW, SETFCAP, SETGID, SETPCAP, SETUID, SYS_CHROOT]
---
kind: Deployment
name: local-path-provisioner
merge:
  spec:
    # The provisioner elects no leader, so two must not run at once.
    strategy:
      type: Recreate
    template:
      metadata:
        labels:
          k8s-app: local-path-provisioner
      spec:
        priorityClassName: system-cluster-critical
        tolerations:
          - {key: CriticalAddonsOnly, operator: Exists}
          - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
          # The only replica leaves a dead node sooner than after the usual five minutes.
          - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 15}
          - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 15}
        securityContext:
          runAsNonRoot: true
          seccompProfile:
            type: RuntimeDefault
        containers:
          - name: local-path-provisioner
            image: __LOCAL_PATH_PROVISIONER_IMAGE__
            imagePullPolicy: Never
            command: [local-path-provisioner, start, --config, /etc/config/config.json]
            resources:
              requests: {cpu: 10m, memory: 32Mi}
            # Upstream's delays would add ten seconds to every start.
            startupProbe:
              initialDelaySeconds: null
              periodSeconds: 1
              failureThreshold: 60
            readinessProbe:
              initialDelaySeconds: null
              timeoutSeconds: 5
            livenessProbe:
              timeoutSeconds: 5
            securityContext:
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities:
                drop: [ALL]
