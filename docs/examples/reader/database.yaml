# PostgreSQL, with its data on a claim of the default StorageClass.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:18.6
          command:
            - sh
            - -ec
            - |
              if [ ! -d "$PGDATA" ]; then
                rm -rf /data/new
                initdb --pgdata /data/new --encoding UTF8 --pwfile /secret/password --auth-host scram-sha-256 --auth-local trust
                echo 'host all all all scram-sha-256' >>/data/new/pg_hba.conf
                sync /data/new/pg_hba.conf
                mv /data/new "$PGDATA"
                sync /data
              fi
              # fsGroup opens the folder to the group, which PostgreSQL refuses.
              chmod 700 "$PGDATA"
              exec postgres -c listen_addresses='*' -c unix_socket_directories=/tmp
          env:
            - {name: PGDATA, value: /data/postgres}
            - {name: PGHOST, value: /tmp}
          # PostgreSQL would take SIGTERM as an order to wait for its clients.
          lifecycle:
            preStop:
              exec: {command: [pg_ctl, stop, --mode, fast]}
          readinessProbe:
            exec: {command: [pg_isready]}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: secret, mountPath: /secret}
      volumes:
        - name: secret
          secret: {secretName: reader}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  selector: {app: db}
  ports: [{port: 5432}]
