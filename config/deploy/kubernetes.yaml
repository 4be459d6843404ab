# Three replicas that serve the image's /models. Name your own image, or mount a volume there.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inferd
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: inferd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: inferd}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8002"}
    spec:
      automountServiceAccountToken: false
      # Or the Service below would set INFERD_PORT to a URL in every pod.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35
      containers:
        - name: inferd
          image: inferd:latest
          imagePullPolicy: IfNotPresent
          # The delay covers the time that the cluster needs to stop sending requests.
          args: [serve, /models, --grpc-port=8001, --metrics-port=8002, --drain-delay=5, --log-format=json]
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 3
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
          # The number of threads follows the CPU limit.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: inferd
spec:
  selector: {app.kubernetes.io/name: inferd}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    - {name: metrics, port: 8002, targetPort: metrics}
