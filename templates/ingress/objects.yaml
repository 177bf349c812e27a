apiVersion: v1
kind: Namespace
metadata:
  name: coven-ingress
  labels:
    # No lower level allows host ports.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: privileged
    pod-security.kubernetes.io/audit: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: traefik
  namespace: coven-ingress
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coven:ingress
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, services, secrets, configmaps]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, ingressclasses]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [update]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses, gateways, httproutes, grpcroutes, tlsroutes, referencegrants, backendtlspolicies]
    verbs: [get, list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses/status, gateways/status, httproutes/status, grpcroutes/status, tlsroutes/status, backendtlspolicies/status]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: coven:ingress
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: coven:ingress
subjects:
  - kind: ServiceAccount
    name: traefik
    namespace: coven-ingress
---
# Whoever may see or change a namespace's Ingresses may do the same with its Gateways and routes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coven:gateway-api-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, httproutes, grpcroutes, tlsroutes, referencegrants, backendtlspolicies]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coven:gateway-api-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, httproutes, grpcroutes, tlsroutes, referencegrants, backendtlspolicies]
    verbs: [create, update, patch, delete, deletecollection]
---
apiVersion: v1
kind: Service
metadata:
  name: traefik
  namespace: coven-ingress
spec:
  type: LoadBalancer
  # Traefik then sees the clients' own addresses.
  externalTrafficPolicy: Local
  ipFamilyPolicy: PreferDualStack
  selector:
    k8s-app: traefik
  ports:
    - {name: http, port: 80, protocol: TCP, targetPort: http}
    - {name: https, port: 443, protocol: TCP, targetPort: https}
---
# This Service carries no traffic. Traefik copies its status to Ingresses and Gateways, and the
# leading master writes there the load balancer's addresses or, with none, those of the nodes.
apiVersion: v1
kind: Service
metadata:
  name: traefik-addresses
  namespace: coven-ingress
spec:
  type: LoadBalancer
  # The class keeps load balancers away from it.
  loadBalancerClass: coven/ingress-addresses
  allocateLoadBalancerNodePorts: false
  ports:
    - {name: http, port: 80, protocol: TCP}
    - {name: https, port: 443, protocol: TCP}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: traefik
  namespace: coven-ingress
  labels:
    k8s-app: traefik
spec:
  selector:
    matchLabels:
      k8s-app: traefik
  template:
    metadata:
      labels:
        k8s-app: traefik
    spec:
      serviceAccountName: traefik
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
        # Traefik matches a Gateway's listeners to the ports that it listens on, so those must be 80 and 443.
        sysctls:
          - {name: net.ipv4.ip_unprivileged_port_start, value: "0"}
      containers:
        - name: traefik
          image: docker.io/library/traefik:v3.7.1
          imagePullPolicy: IfNotPresent
          # Variables, unlike flags, have names, so a patch can add or change one and keep the rest.
          env:
            - {name: TRAEFIK_GLOBAL_CHECKNEWVERSION, value: "false"}
            - {name: TRAEFIK_GLOBAL_SENDANONYMOUSUSAGE, value: "false"}
            - {name: TRAEFIK_LOG_LEVEL, value: WARN}
            - {name: TRAEFIK_LOG_NOCOLOR, value: "true"}
            - {name: TRAEFIK_ENTRYPOINTS_WEB_ADDRESS, value: ":80"}
            - {name: TRAEFIK_ENTRYPOINTS_WEB_ASDEFAULT, value: "true"}
            - {name: TRAEFIK_ENTRYPOINTS_WEBSECURE_ADDRESS, value: ":443"}
            - {name: TRAEFIK_ENTRYPOINTS_WEBSECURE_ASDEFAULT, value: "true"}
            - {name: TRAEFIK_ENTRYPOINTS_WEBSECURE_HTTP_TLS, value: "true"}
            # A pod that is told to stop serves on until its traffic has gone elsewhere.
            - {name: TRAEFIK_ENTRYPOINTS_WEB_TRANSPORT_LIFECYCLE_REQUESTACCEPTGRACETIMEOUT, value: 3s}
            - {name: TRAEFIK_ENTRYPOINTS_WEBSECURE_TRANSPORT_LIFECYCLE_REQUESTACCEPTGRACETIMEOUT, value: 3s}
            - {name: TRAEFIK_ENTRYPOINTS_TRAEFIK_ADDRESS, value: ":10254"}
            - {name: TRAEFIK_PING, value: "true"}
            - {name: TRAEFIK_PROVIDERS_KUBERNETESINGRESS_STRICTPREFIXMATCHING, value: "true"}
            - {name: TRAEFIK_PROVIDERS_KUBERNETESINGRESS_ALLOWEMPTYSERVICES, value: "true"}
            - {name: TRAEFIK_PROVIDERS_KUBERNETESINGRESS_INGRESSENDPOINT_PUBLISHEDSERVICE, value: coven-ingress/traefik-addresses}
            - {name: TRAEFIK_PROVIDERS_KUBERNETESGATEWAY_STATUSADDRESS_SERVICE_NAMESPACE, value: coven-ingress}
            - {name: TRAEFIK_PROVIDERS_KUBERNETESGATEWAY_STATUSADDRESS_SERVICE_NAME, value: traefik-addresses}
          ports:
            - {name: http, containerPort: 80, hostPort: 80, protocol: TCP}
            - {name: https, containerPort: 443, hostPort: 443, protocol: TCP}
            - {name: ping, containerPort: 10254, protocol: TCP}
          readinessProbe:
            httpGet: {path: /ping, port: ping}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /ping, port: ping}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      # The variables that describe the namespace's Services would begin with TRAEFIK_ too.
      enableServiceLinks: false
  # Traefik answers its probe a moment before it has read the routes.
  minReadySeconds: 2
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: traefik
  annotations:
    ingressclass.kubernetes.io/is-default-class: "true"
spec:
  controller: traefik.io/ingress-controller
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: traefik
spec:
  controllerName: traefik.io/gateway-controller
