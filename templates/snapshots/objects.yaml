# One class serves both kinds of volume. Kubernetes picks a default among the classes of the claim's driver.
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: ceph
  annotations: {snapshot.storage.kubernetes.io/is-default-class: "true"}
driver: ceph.csi.coven
deletionPolicy: Delete
---
# Whoever may see a namespace's claims may see its snapshots, and whoever may edit them may take snapshots.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coven:snapshot-reader
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coven:snapshot-editor
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [create, update, patch, delete, deletecollection]}
