kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
    # The live tests tell pods when to end through files in this folder.
    extraMounts:
      - hostPath: /tmp/airflow-volcano-gates
        containerPath: /tmp/airflow-volcano-gates
