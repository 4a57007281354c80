apiVersion: apps/v1
kind: Deployment
metadata:
  name: nexus-worker
spec:
  replicas: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: nexus-worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nexus-worker
    spec:
      # Longer than --drain-timeout, so that calls in flight finish and none is repeated.
      terminationGracePeriodSeconds: 660
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: nexus-worker
          args: [--drain-timeout, "600", --metrics, "0.0.0.0:9464"]
          env:
            - name: NEXUS_KEY_FILE
              value: /run/secrets/nexus/key
          envFrom:
            - configMapRef:
                name: nexus-worker
            - secretRef:
                name: nexus-credentials
          ports:
            - name: metrics
              containerPort: 9464
          readinessProbe:
            tcpSocket:
              port: metrics
          resources:
            requests:
              cpu: "1"
              memory: 1Gi
            limits:
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: key
              mountPath: /run/secrets/nexus
              readOnly: true
            - name: tmp
              mountPath: /tmp
            - name: home
              mountPath: /home/nexus
      volumes:
        - name: key
          secret:
            secretName: nexus-key
            defaultMode: 288 # 0440
        - name: tmp
          emptyDir: {}
        - name: home
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nexus-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: nexus-worker
