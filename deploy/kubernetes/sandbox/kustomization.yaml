# Lets bubblewrap make its namespaces and mounts. ../../README.md says what this gives up.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: nexus-worker
      spec:
        template:
          spec:
            hostUsers: false
            containers:
              - name: worker
                securityContext:
                  procMount: Unmasked
                  seccompProfile:
                    type: Unconfined
                  appArmorProfile:
                    type: Unconfined
