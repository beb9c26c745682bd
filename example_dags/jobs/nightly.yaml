apiVersion: flow.volcano.sh/v1alpha1
kind: JobFlow
metadata:
  name: nightly
spec:
  jobRetainPolicy: delete
  flows:
    - name: survey
      maxRetries: 2
      retryPolicy: OnFailure
      backoffPolicy: {type: Exponential, delay: 1s, maxDelay: 30s}
      switch:
        value: steps.survey.result.size
        cases:
          large: [sharded]
        default: [whole]

    - name: sharded
      template: work
      for: steps.survey.result.shards

    - name: whole
      template: work

    - name: score
      template: work
      dependsOn: {targets: [sharded, whole]}
      for: 2

    - name: upload
      template: work
      dependsOn: {targets: [score]}
      if: params.publish
      patch:
        jobSpec:
          tasks:
            - name: main
              template:
                spec:
                  containers:
                    - name: main
                      args: ["echo the store is down; exit 1"]

    - name: keep-locally
      template: work
      dependsOn: {targets: [upload]}
      if: steps.upload.state == 'failed'
---
apiVersion: flow.volcano.sh/v1alpha1
kind: JobTemplate
metadata:
  name: survey
spec:
  tasks:
    - name: main
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: busybox:1.36
              env:
                - name: TRY
                  valueFrom: {fieldRef: {fieldPath: "metadata.labels['try_number']"}}
              command: [sh, -c]
              args:
                - |
                  if [ "$TRY" = 1 ]; then echo "failing once, to show a retry"; exit 1; fi
                  echo '{"size": "large", "shards": ["north", "south"]}' > /airflow/xcom/return.json
---
apiVersion: flow.volcano.sh/v1alpha1
kind: JobTemplate
metadata:
  name: work
spec:
  tasks:
    - name: main
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: busybox:1.36
              command: [sh, -c]
              args: ['echo "working on item ${FLOW_INDEX:-0}: ${FLOW_ITEM:-everything}"']
