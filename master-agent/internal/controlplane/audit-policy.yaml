# The audit policy of a profile. The first rule that matches a request decides.
# No level is above Metadata, so the log never holds an object's content.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  # The leader checks this certificate every few seconds.
  - level: None
    verbs: [get]
    users: [coven:master]
    namespaces: [kube-system]
    resources: [{group: "", resources: [secrets], resourceNames: [metrics-server-tls]}]
  # Whoever else reads a Secret, gets a token or reaches into a pod or a node is logged.
  - level: Metadata
    resources:
      - group: ""
        resources: [secrets, serviceaccounts/token, pods/exec, pods/attach, pods/portforward, pods/proxy, pods/log, nodes/proxy, services/proxy]
  # Probes, scrapes and discovery.
  - level: None
    verbs: [get]
    nonResourceURLs: [/livez*, /readyz*, /healthz*, /metrics, /version, /api, /api/*, /apis, /apis/*, /openapi/*]
  # What the cluster's own programs read.
  - level: None
    verbs: [get, list, watch]
    users: &programs [system:apiserver, system:kube-controller-manager, system:kube-scheduler, coven:master]
  - level: None
    verbs: [get, list, watch]
    userGroups: [system:nodes, system:serviceaccounts:kube-system, system:serviceaccounts:local-path-storage]
  # The heartbeats of any program, its Events, and its questions about its own callers.
  - level: None
    verbs: &routine [get, create, update, patch]
    users: *programs
    resources: &chatter
      - {group: coordination.k8s.io, resources: [leases]}
      - {group: "", resources: [events]}
      - {group: events.k8s.io, resources: [events]}
      - {group: authentication.k8s.io, resources: [tokenreviews]}
      - {group: authorization.k8s.io, resources: [subjectaccessreviews]}
  - level: None
    verbs: *routine
    userGroups: [system:nodes, system:serviceaccounts]
    resources: *chatter
  - level: Metadata
