# All that schedwatch needs in a cluster that it watches.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: schedwatch-reader
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  # Jobs that have no pods, and the warnings that say why pods are not created or do not start.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # GPUs that are given out through claims.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims]
    verbs: [list, watch]
  # The one sign of an autoscaler that a provider runs out of sight.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads, clusterqueues, localqueues, resourceflavors, cohorts, admissionchecks]
    verbs: [list, watch]
  # Why a Job's pods are not created, once the warning has expired.
  - apiGroups: [""]
    resources: [resourcequotas]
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
