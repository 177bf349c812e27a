description: A whole cluster on one machine.
applications:
  master:
    charm: coven-master
    num_units: 1
    options:
      # Without its usual taint the master runs workloads too.
      register-with-taints: ""
  # Validate the cluster with: coven run e2e/0 test
  e2e:
    charm: coven-e2e
    num_units: 1
    to: ["master/0"]
relations:
  - ["master:kube-control", "e2e:kube-control"]
