kind: Deployment
name: metrics-server
when: one-node
merge:
  spec:
    replicas: 1
