- {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: dns}}
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: kube-proxy, namespace: kube-system}
  data:
    client: |
      apiVersion: v1
      kind: Client
      server: https://127.0.0.1:6444
    config.conf: |
      apiVersion: v1
      kind: Proxy
      mode: nftables
      nodePortAddresses:
      - primary
      pods: 10.244.0.0/16
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: coredns, namespace: kube-system}
  data: {zone: "zone cluster.local {}", domain: cluster.local}
- apiVersion: v1
  kind: Service
  metadata: {name: dns, namespace: kube-system}
  spec: {clusterIP: 10.96.0.10}
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: kube-proxy, namespace: kube-system}
  spec:
    minReadySeconds: 5
    template:
      metadata:
        annotations: {coven/config-digest: "DIGEST"}
      spec:
        containers:
          - name: kube-proxy
            image: localhost/coven/kube-proxy:v2
            readinessProbe: {httpGet: {path: /livez, port: 10256}, periodSeconds: 2, timeoutSeconds: 2}
            resources:
              requests: {cpu: 50m, memory: 32Mi}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: coredns, namespace: kube-system}
  spec:
    template:
      spec:
        affinity:
          podAntiAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {k8s-app: kube-dns}}}
        securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
        containers:
          - name: coredns
            image: localhost/coven/coredns:v1
            readinessProbe: {tcpSocket: {port: 1}, periodSeconds: 1, timeoutSeconds: 2, failureThreshold: 6}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {name: coredns, namespace: kube-system}
  spec:
    maxUnavailable: 1
    unhealthyPodEvictionPolicy: AlwaysAllow
    selector:
      matchLabels: {k8s-app: kube-dns}
