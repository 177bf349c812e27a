description: An overlay that adds storage, from a one-unit Ceph that is not for production.
applications:
  # It keeps one copy, in a file. For data that matters, set the master's ceph-monitors and ceph-key instead.
  ceph:
    charm: ceph-dev
    num_units: 1
relations:
  - ["master:ceph-client", "ceph:ceph-client"]
