# An overlay, for Juju only: a real Ceph from its own charms, related to the masters.
#   juju deploy ./ha.yaml --overlay ./ceph-cluster.yaml
applications:
  master:
    options:
      # ceph-fs names its file system after its application.
      ceph-filesystem: ceph-fs
  ceph-mon:
    charm: ceph-mon
    channel: squid/stable
    num_units: 3
  ceph-osd:
    charm: ceph-osd
    channel: squid/stable
    num_units: 3
    constraints: cores=2 mem=8G
    storage:
      osd-devices: 32G,1
  # Without this there are RBD volumes, but no CephFS.
  ceph-fs:
    charm: ceph-fs
    channel: squid/stable
    num_units: 1
relations:
  - ["ceph-mon:osd", "ceph-osd:mon"]
  - ["ceph-mon:mds", "ceph-fs:ceph-mds"]
  - ["ceph-mon:client", "master:ceph-client"]
