kind: Deployment
name: coredns
merge:
  spec:
    template:
      spec:
        # Upstream only prefers this, which puts both replicas on the first node
        # that is Ready, and DNS is lost with that node.
        affinity:
          podAntiAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              - topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    k8s-app: kube-dns
        securityContext:
          runAsNonRoot: true
          seccompProfile:
            type: RuntimeDefault
        containers:
          - name: coredns
            # A new replica serves, and a broken one leaves the Service, within
            # seconds rather than the default ten to thirty.
            readinessProbe:
              periodSeconds: 1
              timeoutSeconds: 2
              failureThreshold: 6
---
kind: Deployment
name: coredns
when: one-node
merge:
  spec:
    replicas: 1
