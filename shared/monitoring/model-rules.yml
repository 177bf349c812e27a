# The alert that needs to know a model's name. The rest are the same for all models.
groups:
  - name: coven-MODEL
    rules:
      # With no other cluster to be seen, CovenNoTargets fires instead.
      - alert: CovenClusterMissing
        expr: absent(up{job="coven-agent", cluster="MODEL"}) and on () up{job="coven-agent"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus knows of no agent of {{ $labels.cluster }}.
          description: Service discovery fails. Check the option metrics-readers, the reader's certificate and the masters' port 7713.
