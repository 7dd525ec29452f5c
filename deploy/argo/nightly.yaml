apiVersion: argoproj.io/v1alpha1
kind: CronWorkflow
metadata:
  name: foxhunt-nightly
spec:
  schedules: ["0 2 * * *"]
  timezone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 7
  workflowSpec:
    workflowTemplateRef:
      name: foxhunt-gpu-tests
    arguments:
      parameters:
        - name: image
          value: foxhunt:cuda12 # as you named it to `make image`
