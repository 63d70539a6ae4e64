# The job file comes from: kubectl create configmap dwsl-job --from-file=cluster/job.toml
apiVersion: batch/v1
kind: CronJob
metadata:
  name: dwsl-nightly
spec:
  schedule: "30 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3  # Each retry goes on from the last finished stage.
      podFailurePolicy:
        rules:
          - action: FailJob  # Bad input will not get better.
            onExitCodes: {operator: In, values: [2]}
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: job
              image: dwsl:0.1.0
              args: [dwsl, run, /jobs/job.toml, --json]
              env:
                - {name: DASK_SCHEDULER_ADDRESS, value: "tcp://dwsl-scheduler:8786"}
              envFrom:
                - secretRef: {name: dwsl-storage}
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {memory: 2Gi}
              volumeMounts:
                - {name: job, mountPath: /jobs}
          volumes:
            - name: job
              configMap: {name: dwsl-job}
