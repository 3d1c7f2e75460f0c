# All that schedwatch needs in a cluster that it watches.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: schedwatch-reader
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: schedwatch-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: schedwatch-reader
subjects:
  - kind: ServiceAccount
    name: schedwatch-reader
    namespace: schedwatch
---
apiVersion: v1
kind: Namespace
metadata:
  name: schedwatch
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: schedwatch-reader
  namespace: schedwatch
