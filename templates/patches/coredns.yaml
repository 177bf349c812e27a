kind: Deployment
name: coredns
merge:
  spec:
    template:
      spec:
        securityContext:
          runAsNonRoot: true
          seccompProfile:
            type: RuntimeDefault
        containers:
          - name: coredns
            # A new replica serves, and a broken one leaves the Service, within
            # seconds rather than the default ten to thirty.
            readinessProbe:
              periodSeconds: 2
              timeoutSeconds: 2
