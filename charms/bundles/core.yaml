description: The smallest cluster with workers of its own, and a unit that tests it.
applications:
  # One master tolerates no failure; ha.yaml has three.
  master:
    charm: coven-master
    num_units: 1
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
