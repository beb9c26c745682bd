# Rights that only some features need, on top of rbac.yaml. Each role and its binding stand alone:
# keep the pairs that you use, and set the namespace as in rbac.yaml.
---
# Manifests that bring other objects along with the job. `get` lets this account read every Secret
# in the namespace, so drop `secrets` unless a manifest holds one.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: airflow-volcano-companions
  namespace: airflow
rules:
  - apiGroups: [""]
    resources: [configmaps, persistentvolumeclaims, secrets, serviceaccounts, services]
    # A recovery hands them, and the claims that Volcano made, to the new job with `patch` and `delete`.
    verbs: [create, get, patch, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [create, get, patch, delete]
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains]
    verbs: [create, get, patch, delete]
  # Kubernetes lets Airflow pass on only the rights that it has itself.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [create, get, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: airflow-volcano-companions
  namespace: airflow
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: airflow-volcano-companions
subjects:
  - kind: ServiceAccount
    name: airflow-volcano
    namespace: airflow
---
# VolcanoPodGroup.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: airflow-volcano-pod-groups
  namespace: airflow
rules:
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [create, get]
  # For the stock operators inside the group.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, delete]
  - apiGroups: [batch]
    resources: [jobs/status]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: airflow-volcano-pod-groups
  namespace: airflow
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: airflow-volcano-pod-groups
subjects:
  - kind: ServiceAccount
    name: airflow-volcano
    namespace: airflow
---
# VolcanoPodGroup, for the overhead that a RuntimeClass adds to each pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: airflow-volcano-pod-groups
rules:
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: airflow-volcano-pod-groups
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: airflow-volcano-pod-groups
subjects:
  - kind: ServiceAccount
    name: airflow-volcano
    namespace: airflow
---
# VolcanoRayJobOperator.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: airflow-volcano-ray
  namespace: airflow
rules:
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [create, get, list, watch, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: airflow-volcano-ray
  namespace: airflow
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: airflow-volcano-ray
subjects:
  - kind: ServiceAccount
    name: airflow-volcano
    namespace: airflow
---
# VolcanoTrainJobOperator.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: airflow-volcano-trainer
  namespace: airflow
rules:
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [create, get, list, watch, patch, delete]
  # `create` is for a manifest that brings its own runtime.
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainingruntimes]
    verbs: [create, get]
  # Trainer recreates a PodGroup that is deleted, so that of a kept job is emptied.
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: airflow-volcano-trainer
  namespace: airflow
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: airflow-volcano-trainer
subjects:
  - kind: ServiceAccount
    name: airflow-volcano
    namespace: airflow
---
# VolcanoTrainJobOperator, with a runtime that the whole cluster shares.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: airflow-volcano-trainer
rules:
  - apiGroups: [trainer.kubeflow.org]
    resources: [clustertrainingruntimes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: airflow-volcano-trainer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: airflow-volcano-trainer
subjects:
  - kind: ServiceAccount
    name: airflow-volcano
    namespace: airflow
---
# A manifest that brings its own ClusterTrainingRuntime, which every namespace can then use.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: airflow-volcano-cluster-runtimes
rules:
  - apiGroups: [trainer.kubeflow.org]
    resources: [clustertrainingruntimes]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: airflow-volcano-cluster-runtimes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: airflow-volcano-cluster-runtimes
subjects:
  - kind: ServiceAccount
    name: airflow-volcano
    namespace: airflow
---
# A manifest that brings its own PriorityClass. This account can then outrank any team's jobs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: airflow-volcano-priority-classes
rules:
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: airflow-volcano-priority-classes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: airflow-volcano-priority-classes
subjects:
  - kind: ServiceAccount
    name: airflow-volcano
    namespace: airflow
---
# VolcanoQueueOperator. A manifest that brings its own Queue needs only `create`.
# Queues are cluster-wide, so this account can then change any team's quota.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: airflow-volcano-queues
rules:
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: airflow-volcano-queues
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: airflow-volcano-queues
subjects:
  - kind: ServiceAccount
    name: airflow-volcano
    namespace: airflow
---
# Optional for a sweep: see whether the owner of someone else's PodGroup is still there.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: airflow-volcano-sweep
  namespace: airflow
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: airflow-volcano-sweep
  namespace: airflow
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: airflow-volcano-sweep
subjects:
  - kind: ServiceAccount
    name: airflow-volcano
    namespace: airflow
---
# Shards: `completions`, or a manifest with a Job of batch/v1.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: airflow-volcano-shards
  namespace: airflow
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, patch, delete]
  # Tell a retry's job which shards are done. Without it, all run again.
  - apiGroups: [batch]
    resources: [jobs/status]
    verbs: [patch]
  # End a pod that is on a lost node or can't start. Without it, the whole job fails.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: airflow-volcano-shards
  namespace: airflow
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: airflow-volcano-shards
subjects:
  - kind: ServiceAccount
    name: airflow-volcano
    namespace: airflow
---
# SparkApplications, through VolcanoJobOperator.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: airflow-volcano-spark
  namespace: airflow
rules:
  - apiGroups: [sparkoperator.k8s.io]
    resources: [sparkapplications]
    verbs: [create, get, list, watch, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: airflow-volcano-spark
  namespace: airflow
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: airflow-volcano-spark
subjects:
  - kind: ServiceAccount
    name: airflow-volcano
    namespace: airflow
---
# PyTorchJobs, TFJobs and MPIJobs, through VolcanoJobOperator.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: airflow-volcano-kubeflow
  namespace: airflow
rules:
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, mpijobs]
    verbs: [create, get, list, watch, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: airflow-volcano-kubeflow
  namespace: airflow
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: airflow-volcano-kubeflow
subjects:
  - kind: ServiceAccount
    name: airflow-volcano
    namespace: airflow
---
# `fallbacks`: see how much is free on each node. Without it, other namespaces count by their PodGroups alone.
# It shows every pod's spec, so grant it only if you need it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: airflow-volcano-fallbacks
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: airflow-volcano-fallbacks
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: airflow-volcano-fallbacks
subjects:
  - kind: ServiceAccount
    name: airflow-volcano
    namespace: airflow
