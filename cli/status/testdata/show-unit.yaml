master/0:
  charm: coven-master
  leader: true
  life: alive
  machine: "0"
  node: host-0
  public-address: 192.0.2.10
  relation-info:
  - endpoint: kube-control
    local-unit:
      data:
        api-endpoint: 192.0.2.10:6443
        ca-certificate: PEM
        dns-address: 10.152.183.10
        dns-domain: cluster.local
      in-scope: true
    related-endpoint: kube-control
    related-units:
      worker/0:
        data:
          agent-version: "1.0"
          kubernetes-version: v1.37.0
          revision: 1
        in-scope: true
      worker/1:
        data: {}
        in-scope: false
  - endpoint: peers
    local-unit:
      data:
        address: 192.0.2.10
        agent-version: "1.0"
        cluster:
          caHash: ""
          etcdID: "0"
        etcd-member: voter
        kubernetes-version: v1.37.0
        leader-term: 1
        revision: 1
      in-scope: true
    related-endpoint: peers
  - endpoint: cni
    local-unit:
      data:
        mtu: 1450
        pod-subnet: 10.1.0.0/24
        tunnel-address: 192.0.2.10
      in-scope: true
    related-endpoint: cni
    related-units:
      worker/0:
        data:
          mtu: 1450
          pod-subnet: 10.1.1.0/24
          tunnel-address: 192.0.2.11
        in-scope: true
      worker/1:
        data: {}
        in-scope: false
  workload-version: v1.37.0
worker/0:
  charm: coven-worker
  leader: true
  life: alive
  machine: "1"
  node: host-1
  public-address: 192.0.2.11
  relation-info:
  - endpoint: kube-control
    local-unit:
      data:
        agent-version: "1.0"
        kubernetes-version: v1.37.0
        revision: 1
      in-scope: true
    related-endpoint: kube-control
    related-units:
      master/0:
        data:
          api-endpoint: 192.0.2.10:6443
          ca-certificate: PEM
          dns-address: 10.152.183.10
          dns-domain: cluster.local
        in-scope: true
  - endpoint: cni
    local-unit:
      data:
        mtu: 1450
        pod-subnet: 10.1.1.0/24
        tunnel-address: 192.0.2.11
      in-scope: true
    related-endpoint: cni
    related-units:
      master/0:
        data:
          mtu: 1450
          pod-subnet: 10.1.0.0/24
          tunnel-address: 192.0.2.10
        in-scope: true
      worker/1:
        data: {}
        in-scope: false
  workload-version: v1.37.0
