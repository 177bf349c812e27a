# Miniflux, a feed reader. It keeps all its state in the database, so it can have any number of replicas.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: miniflux
          image: miniflux/miniflux:2.3.5
          env:
            - name: ADMIN_PASSWORD
              valueFrom:
                secretKeyRef: {name: reader, key: password}
            - {name: ADMIN_USERNAME, value: admin}
            - {name: CREATE_ADMIN, value: "1"}
            - {name: DATABASE_URL, value: "postgres://postgres:$(ADMIN_PASSWORD)@db/postgres?sslmode=disable"}
            - {name: RUN_MIGRATIONS, value: "1"}
            - {name: LISTEN_ADDR, value: ":8080"}
          ports: [{name: http, containerPort: 8080}]
          readinessProbe:
            httpGet: {port: http, path: /healthcheck}
            periodSeconds: 2
          # The autoscaler measures against this request.
          resources:
            requests: {cpu: 100m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: LoadBalancer
  selector: {app: web}
  ports: [{port: 80, targetPort: http}]
