apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata: {name: db}
spec:
  source: {persistentVolumeClaimName: data-db-0}
