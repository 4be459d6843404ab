# An InferenceService uses this with `runtime: inferd` and `protocolVersion: v2`.
# Its storageUri is a Triton model repository or a folder of .onnx files.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: inferd
spec:
  annotations: {prometheus.kserve.io/port: "8002", prometheus.kserve.io/path: /metrics}
  protocolVersions: [v2]
  supportedModelFormats:
    - {name: onnx, version: "1"}
  containers:
    - name: kserve-container
      image: inferd:latest
      imagePullPolicy: IfNotPresent
      args: [serve, /mnt/models, --port=8080, --grpc-port=9000, --metrics-port=8002, --log-format=json]
      # Knative routes to one port only. For gRPC, make it {name: h2c, containerPort: 9000}, and
      # the probe grpc: {port: 9000}.
      ports:
        - {containerPort: 8080, protocol: TCP}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      resources:
        requests: {cpu: "2", memory: 2Gi}
        limits: {cpu: "2", memory: 2Gi}
      securityContext:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
