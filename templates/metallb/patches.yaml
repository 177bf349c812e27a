# MetalLB runs without its webhook. That would refuse the pool until the controller's pod has run and
# the kubelet has brought it a certificate, and again whenever that one pod is away. Coven checks its own
# options, and warns when MetalLB refuses the configuration.
kind: ValidatingWebhookConfiguration
name: metallb-webhook-configuration
drop: true
---
kind: Service
name: metallb-webhook-service
drop: true
---
kind: Secret
name: metallb-webhook-cert
drop: true
---
# The deprecated version must stay, since MetalLB looks it up. The API now converts it without the webhook.
kind: CustomResourceDefinition
name: bgppeers.metallb.io
merge:
  spec:
    conversion: {strategy: None, webhook: null}
---
kind: Deployment
name: controller
merge:
  spec:
    # Two controllers could give one address to two Services.
    strategy: {type: Recreate}
    template:
      spec:
        priorityClassName: system-cluster-critical
        tolerations:
          - {key: CriticalAddonsOnly, operator: Exists}
          - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
          # No new Service gets an address while it is away, so it does not wait five minutes for a lost node.
          - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
          - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
        securityContext:
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: controller
            image: __METALLB_CONTROLLER_IMAGE__
            # A node may get the image after the pod. A failed pull would back off for minutes.
            imagePullPolicy: Never
            args: [--webhook-mode=disabled]
            resources:
              requests: {cpu: 10m, memory: 30Mi}
            readinessProbe: {initialDelaySeconds: 0, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 6}
            livenessProbe: {timeoutSeconds: 5, failureThreshold: 6}
            volumeMounts: null
        volumes: null
---
kind: DaemonSet
name: speaker
rollsWith: metallb-memberlist-config
merge:
  spec:
    template:
      spec:
        priorityClassName: system-node-critical
        # A Service with externalTrafficPolicy Local is announced only from its pods' nodes, whatever their taints.
        tolerations:
          - {operator: Exists}
        securityContext:
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: speaker
            image: __METALLB_SPEAKER_IMAGE__
            imagePullPolicy: Never
            resources:
              requests: {cpu: 20m, memory: 30Mi}
            readinessProbe: {initialDelaySeconds: 0, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 6}
            livenessProbe: {timeoutSeconds: 5, failureThreshold: 6}
