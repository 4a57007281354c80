apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - worker.yaml
images:
  - name: nexus-worker
    newName: registry.example.com/nexus-worker
    newTag: 0.1.0
configMapGenerator:
  - name: nexus-worker
    literals:
      - TEMPORAL_ADDRESS=temporal-frontend.temporal.svc:7233
      - NEXUS_BLOB_STORE=s3://YOUR_BUCKET/blobs
      - AWS_REGION=us-east-1
