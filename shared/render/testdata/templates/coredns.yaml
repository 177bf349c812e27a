# A stand-in with only what the tests look at.
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns, creationTimestamp: null}
spec:
  template:
    spec:
      containers:
        - {name: coredns, image: __COREDNS_IMAGE__, readinessProbe: {tcpSocket: {port: 1}}}
status: {}
---
apiVersion: v1
kind: Service
metadata: {name: dns, resourceVersion: "0"}
spec: {clusterIP: __DNS_ADDRESS__}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns}
data: {zone: "zone __DNS_DOMAIN__ {}", domain: __DNS_DOMAIN__}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: dns}}
