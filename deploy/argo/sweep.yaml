# Several workers on one study, each with a card. The secret `foxhunt` holds the addresses of PostgreSQL and MLflow.
# argo submit --from workflowtemplate/foxhunt-sweep -p image=USER/foxhunt:TAG -p study=es-ppo -p workers=4
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: foxhunt-sweep
spec:
  entrypoint: all
  onExit: report
  activeDeadlineSeconds: 43200
  podGC:
    strategy: OnPodSuccess
  ttlStrategy:
    secondsAfterCompletion: 604800
  arguments:
    parameters:
      - name: image
      - name: study
      - name: claim
        value: foxhunt
      - name: workers
        value: "2"
      - name: arguments
        description: Split at spaces, and otherwise taken as they are.
        value: sweep=ppo study.trials=100 data.path=/workspace/data/bars.parquet
  volumes:
    - name: workspace
      persistentVolumeClaim:
        claimName: "{{workflow.parameters.claim}}"
  templates:
    - name: all
      dag:
        failFast: false
        tasks:
          - name: worker
            template: worker
            withSequence:
              count: "{{workflow.parameters.workers}}"

    - name: worker
      # The same command carries a study on, so a worker that was evicted starts again. Bad input does not.
      retryStrategy:
        limit: 2
        retryPolicy: Always
        expression: lastRetry.exitCode != "2"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
      container:
        image: "{{workflow.parameters.image}}"
        command: [/opt/foxhunt/deploy/argo/worker.sh, trainer.accelerator=gpu]
        workingDir: /workspace
        env:
          - name: STUDY
            value: "{{workflow.parameters.study}}"
          - name: ARGUMENTS
            value: "{{workflow.parameters.arguments}}"
          - name: STUDY_STORAGE
            valueFrom:
              secretKeyRef:
                name: foxhunt
                key: study-storage
          - name: MLFLOW_TRACKING_URI
            valueFrom:
              secretKeyRef:
                name: foxhunt
                key: tracking-uri
        resources:
          limits:
            nvidia.com/gpu: 1
            memory: 32Gi
        volumeMounts:
          - name: workspace
            mountPath: /workspace

    - name: report
      activeDeadlineSeconds: 300
      container:
        image: "{{workflow.parameters.image}}"
        command: [python, /opt/foxhunt/deploy/argo/report.py]
        env:
          - name: HEADLINE
            value: "{{workflow.name}}, study {{workflow.parameters.study}}: {{workflow.status}}"
          - name: WEBHOOK
            valueFrom:
              secretKeyRef:
                name: foxhunt
                key: webhook
                optional: true
