# One NATS and one Redis, to start with. If you run your own, take this file out of kustomization.yaml.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
spec:
  serviceName: nats
  selector:
    matchLabels: {server: nats}
  template:
    metadata:
      labels: {server: nats}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: nats
          image: nats:2.10-alpine
          command: [nats-server, --jetstream, --store_dir, /data]
          readinessProbe:
            tcpSocket: {port: 4222}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: nats
spec:
  selector: {server: nats}
  ports:
    - port: 4222
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
spec:
  serviceName: redis
  selector:
    matchLabels: {server: redis}
  template:
    metadata:
      labels: {server: redis}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: redis
          image: redis:7
          command: [redis-server, --dir, /data, --appendonly, "yes", --protected-mode, "no"]
          readinessProbe:
            tcpSocket: {port: 6379}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {server: redis}
  ports:
    - port: 6379
---
# Neither asks for a password, so only schedwatch may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: servers
spec:
  podSelector:
    matchExpressions:
      - {key: server, operator: Exists}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: schedwatch}
