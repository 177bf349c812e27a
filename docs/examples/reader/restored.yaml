# A new claim with the snapshot's data, under the name that the StatefulSet looks for.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-db-0}
spec:
  storageClassName: ceph-xfs
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
  dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: db}
