# A stand-in with only what the tests look at.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-proxy}
spec:
  template:
    spec:
      containers:
        - {name: kube-proxy, image: __KUBE_PROXY_IMAGE__}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-proxy}
data:
  client: "{apiVersion: v1, kind: Client, server: __API_SERVER__}"
  config.conf: "{apiVersion: v1, kind: Proxy, mode: old, pods: __POD_RANGE__}"
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: kube-proxy}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: kube-proxy}}
