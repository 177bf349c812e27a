description: A cluster that survives the loss of any one master.
applications:
  # Each master runs an etcd member, so keep their number odd.
  master:
    charm: coven-master
    num_units: 3
  worker:
    charm: coven-worker
    num_units: 2
  # Validate the cluster with: coven run e2e/0 test
  e2e:
    charm: coven-e2e
    num_units: 1
relations:
  - ["master:kube-control", "worker:kube-control"]
  - ["master:kube-control", "e2e:kube-control"]
