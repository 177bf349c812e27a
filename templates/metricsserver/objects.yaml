# The API servers pass requests for metrics.k8s.io on to the Service below.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1beta1.metrics.k8s.io
spec:
  group: metrics.k8s.io
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {namespace: kube-system, name: metrics-server, port: 443}
  caBundle: __CLUSTER_CA__
---
# The leading master keeps the serving certificate here.
apiVersion: v1
kind: Secret
metadata:
  name: metrics-server-tls
  labels: {k8s-app: metrics-server}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: metrics-server
  labels: {k8s-app: metrics-server}
spec:
  # While no replica answers, namespaces cannot finish deleting and autoscalers
  # stand still, so a second one waits on another node.
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels: {k8s-app: metrics-server}
  template:
    metadata:
      labels: {k8s-app: metrics-server}
    spec:
      serviceAccountName: metrics-server
      priorityClassName: system-cluster-critical
      # The same as CoreDNS's, for which the master counts the nodes.
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {k8s-app: metrics-server}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: metrics-server
          image: __METRICS_SERVER_IMAGE__
          # During an upgrade a node may get the image after the pod. A failed
          # pull would back off for minutes.
          imagePullPolicy: Never
          args:
            - --secure-port=10250
            - --cert-dir=/certificates
            - --metric-resolution=15s
            # Masters sign a kubelet's certificate for its granted address.
            # Its host name need not resolve in a pod.
            - --kubelet-certificate-authority=/var/run/secrets/kubernetes.io/serviceaccount/ca.crt
            - --kubelet-preferred-address-types=InternalIP
            - --kubelet-use-node-status-port
          ports:
            - {name: https, containerPort: 10250, protocol: TCP}
          resources:
            requests: {cpu: 50m, memory: 100Mi}
          # It is ready after its second round of scrapes.
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /livez}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: certificates, mountPath: /certificates}
      volumes:
        - name: certificates
          secret:
            secretName: metrics-server-tls
            # It looks for these names in --cert-dir, and reads them again when they change.
            items:
              - {key: tls.crt, path: apiserver.crt}
              - {key: tls.key, path: apiserver.key}
---
# Drains take one replica at a time, and a broken replica never blocks them.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: metrics-server
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {k8s-app: metrics-server}
---
apiVersion: v1
kind: Service
metadata:
  name: metrics-server
  labels: {k8s-app: metrics-server}
spec:
  selector: {k8s-app: metrics-server}
  ports:
    - {name: https, port: 443, targetPort: https, protocol: TCP}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: coven:metrics-server
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "coven:metrics-server"}
subjects:
  - {kind: ServiceAccount, namespace: kube-system, name: metrics-server}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coven:metrics-server
rules:
  # What there is to measure, and the kubelets' figures for it.
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/metrics], verbs: [get]}
  # It asks the API who a caller is, and what they may read.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
# This role shows it the authority by which it recognises the API servers.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: coven:metrics-server
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, namespace: kube-system, name: metrics-server}
---
# Whoever has the role view, and so edit or admin, may run "kubectl top".
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coven:metrics-reader
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [get, list, watch]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: metrics-server
