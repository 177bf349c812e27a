# A pod of a typical Deployment, as it looks while it runs. No scheduler has this name, so no node runs it.
metadata:
  labels:
    app.kubernetes.io/component: backend
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/part-of: shop
    app.kubernetes.io/version: 2.14.3
    pod-template-hash: 7d9c6b5f48
  annotations:
    checksum/config: 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
    prometheus.io/port: "9100"
    prometheus.io/scrape: "true"
spec:
  schedulerName: nobody
  securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: app
      image: registry.example.com/shop/backend:2.14.3
      args: [--config=/etc/app/config.yaml, --listen=:9000, --metrics=:9100]
      ports:
        - {name: http, containerPort: 9000}
        - {name: metrics, containerPort: 9100}
      env:
        - {name: LOG_LEVEL, value: info}
        - {name: DATABASE_HOST, value: postgres.databases.svc.cluster.local}
        - {name: DATABASE_PASSWORD, valueFrom: {secretKeyRef: {name: database, key: password}}}
        - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://collector.monitoring.svc.cluster.local:4317"}
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
      resources:
        requests: {cpu: 100m, memory: 128Mi}
        limits: {memory: 256Mi}
      readinessProbe: {httpGet: {path: /ready, port: http}}
      livenessProbe: {httpGet: {path: /live, port: http}}
      securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      volumeMounts:
        - {name: config, mountPath: /etc/app}
  volumes:
    - {name: config, configMap: {name: backend}}
status:
  phase: Running
  qosClass: Burstable
  startTime: &started "2026-01-01T00:00:00Z"
  conditions:
    - {type: PodReadyToStartContainers, status: "True", lastTransitionTime: *started}
    - {type: Initialized, status: "True", lastTransitionTime: *started}
    - {type: Ready, status: "True", lastTransitionTime: *started}
    - {type: ContainersReady, status: "True", lastTransitionTime: *started}
    - {type: PodScheduled, status: "True", lastTransitionTime: *started}
  containerStatuses:
    - name: app
      ready: true
      started: true
      restartCount: 0
      state: {running: {startedAt: *started}}
      image: registry.example.com/shop/backend:2.14.3
      imageID: registry.example.com/shop/backend@sha256:60303ae22b998861bce3b28f33eec1be758a213c86c93c076dbe9f558c11c752
      containerID: containerd://fd61a03af4f77d870fc21e05e7e80678095c92d808cfb3b5c279ee04c74aca13
