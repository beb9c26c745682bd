apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: tally
spec:
  plugins:
    env: []
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: busybox:1.36
              command: [sh, -c, 'echo "worker $VC_TASK_INDEX tallies {{ params.dataset }}"']
