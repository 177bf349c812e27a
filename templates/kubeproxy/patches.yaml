# The proxy-mode option may replace the mode.
kind: ConfigMap
name: kube-proxy
document: config.conf
merge:
  mode: nftables
  nodePortAddresses: [primary]
---
# The size of the conntrack table belongs to the whole kernel; 0 leaves it alone.
kind: ConfigMap
name: kube-proxy
document: config.conf
when: shared-kernel
merge:
  conntrack:
    maxPerCore: 0
---
# kube-proxy reads its configuration only when it starts.
kind: DaemonSet
name: kube-proxy
rollsWith: kube-proxy
merge:
  spec:
    # With the probe, this stops a bad setting at the first node.
    minReadySeconds: 5
    template:
      spec:
        containers:
          - name: kube-proxy
            # /healthz would also fail on a node that is being deleted.
            readinessProbe:
              httpGet: {path: /livez, port: 10256}
              periodSeconds: 2
              timeoutSeconds: 2
            # Without a request it is the first to starve on a busy node.
            resources:
              requests:
                cpu: 50m
                memory: 32Mi
---
# These two serve bootstrap tokens, which Coven does not use.
kind: Role
name: kube-proxy
drop: true
---
kind: RoleBinding
name: kube-proxy
drop: true
