# What Airflow's workers and triggerers need to run Volcano jobs in one namespace.
#
#   kubectl apply -f deploy/rbac.yaml
#
# Replace `namespace: airflow` throughout with the namespace that the jobs run in. For each further
# namespace, repeat the Role and the RoleBinding. If Airflow already runs in this cluster under service
# accounts of its own, name those in the two bindings instead.
#
# A rule marked "optional" can be removed: tasks then log one warning and do without.
# rbac-features.yaml has the rights that only some operators and manifests need.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: airflow-volcano
  namespace: airflow
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: airflow-volcano
  namespace: airflow
rules:
  # Submit a job, find an earlier try's, and remove it. Kubernetes deletes the pods with the job.
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [create, get, list, delete]
  # The verdict is read from the pods, since a job can be Completed with failed ones.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # A PodGroup that outlives its pods goes on holding the queue's quota.
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, delete]

  # Optional: follow changes as they happen. Without it, tasks poll every `poll_interval`.
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [watch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [watch]
  # Optional: note on the job how far its logs were read, what has happened to it, and which try adopted it.
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [patch]
  # Optional: say why a job waits, and why its pods can't be created.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # Optional: the same, and give pods that request nothing a request that the namespace accepts.
  - apiGroups: [""]
    resources: [limitranges, resourcequotas]
    verbs: [list]
  # Optional: count the devices of DRA claims, for torchrun and for usage.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [get]
  # Optional: give the runners their orders, so that a gang can start again in place or be held.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # Optional: have one pod of a gang made again, and free the name and the volumes of a pod on a lost node.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  # Optional: suspend and resume a job, and stop the pods of one that is kept or recovered.
  - apiGroups: [bus.volcano.sh]
    resources: [commands]
    verbs: [create]
  # Optional: the `job_template` argument.
  - apiGroups: [flow.volcano.sh]
    resources: [jobtemplates]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: airflow-volcano
  namespace: airflow
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: airflow-volcano
subjects:
  - kind: ServiceAccount
    name: airflow-volcano
    namespace: airflow
---
# All optional, and read-only. These put numbers into the explanation of a wait.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: airflow-volcano
rules:
  # A queue's state, capability and allocation.
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues]
    verbs: [get, list, watch]
  # Who holds a full queue, and who is ahead in it. Queues span namespaces.
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
  # Whether a gang could ever fit the cluster, and whether a node is lost.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # Volcano admits a job whose PriorityClass is missing, and then can't create its pods.
  # Their values also order a queue's line.
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: airflow-volcano
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: airflow-volcano
subjects:
  - kind: ServiceAccount
    name: airflow-volcano
    namespace: airflow
