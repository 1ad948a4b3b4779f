# A prefill and a decode server on one node, with direct transfers between their GPUs.
# Replace IMAGE with an image that has vLLM and the wheel, and MODEL with the model.
# docs/serving.md says what each part is for.
---
apiVersion: v1
kind: Pod
metadata:
  name: prefill
  labels: {app: ucx-ze-example, role: prefill}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9400"
    prometheus.io/path: /metrics.txt
spec:
  # The metrics container reads the server's status through /proc.
  shareProcessNamespace: true
  securityContext:
    # Both pods need the same user. 109 stands for the group of /dev/dri/renderD*.
    runAsUser: 1000
    runAsGroup: 1000
    supplementalGroups: [109]
  volumes:
    - name: sockets
      hostPath: {path: /run/ucx-ze, type: DirectoryOrCreate}
    - name: scratch
      emptyDir: {}
  initContainers:
    # Kubernetes makes the directory for root alone, and fsGroup skips a hostPath.
    - name: open-sockets
      image: IMAGE
      command: [chmod, "1777", /run/ucx-ze]
      securityContext: {runAsUser: 0}
      volumeMounts:
        - {name: sockets, mountPath: /run/ucx-ze}
  containers:
    - name: server
      image: IMAGE
      command: [vllm, serve, MODEL, --kv-transfer-config]
      args:
        - '{"kv_connector": "NixlConnector", "kv_role": "kv_producer", "kv_buffer_device": "xpu"}'
      env:
        - {name: UCX_ZE_IPC_SOCKET_DIR, value: /run/ucx-ze}
        - {name: NEOReadDebugKeys, value: "1"}
        - {name: RenderCompressedBuffersEnabled, value: "0"}
        - {name: UR_L0_V2_FORCE_DISABLE_COPY_OFFLOAD, value: "1"}
        - {name: UCX_TCP_TX_SEG_SIZE, value: 64k}
        - {name: HOME, value: /tmp}
        - {name: USER, value: server}
        - name: VLLM_NIXL_SIDE_CHANNEL_HOST
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
      resources:
        limits: {gpu.intel.com/xe: 1}
      volumeMounts:
        - {name: sockets, mountPath: /run/ucx-ze}
    - name: metrics
      image: IMAGE
      workingDir: /metrics
      command: [sh, -c]
      args:
        - |
          python3 -m http.server 9400 &
          while true; do
              ucx_ze_info --pid all --prometheus >new
              mv new metrics.txt
              sleep 2
          done
      ports:
        - {name: metrics, containerPort: 9400}
      volumeMounts:
        - {name: scratch, mountPath: /metrics}
---
apiVersion: v1
kind: Pod
metadata:
  name: decode
  labels: {app: ucx-ze-example, role: decode}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9400"
    prometheus.io/path: /metrics.txt
spec:
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {app: ucx-ze-example, role: prefill}
  # The metrics container reads the server's status through /proc.
  shareProcessNamespace: true
  securityContext:
    # Both pods need the same user. 109 stands for the group of /dev/dri/renderD*.
    runAsUser: 1000
    runAsGroup: 1000
    supplementalGroups: [109]
  volumes:
    - name: sockets
      hostPath: {path: /run/ucx-ze, type: DirectoryOrCreate}
    - name: scratch
      emptyDir: {}
  initContainers:
    # Kubernetes makes the directory for root alone, and fsGroup skips a hostPath.
    - name: open-sockets
      image: IMAGE
      command: [chmod, "1777", /run/ucx-ze]
      securityContext: {runAsUser: 0}
      volumeMounts:
        - {name: sockets, mountPath: /run/ucx-ze}
  containers:
    - name: server
      image: IMAGE
      command: [vllm, serve, MODEL, --kv-transfer-config]
      args:
        - '{"kv_connector": "NixlConnector", "kv_role": "kv_consumer", "kv_buffer_device": "xpu"}'
      env:
        - {name: UCX_ZE_IPC_SOCKET_DIR, value: /run/ucx-ze}
        - {name: NEOReadDebugKeys, value: "1"}
        - {name: RenderCompressedBuffersEnabled, value: "0"}
        - {name: UR_L0_V2_FORCE_DISABLE_COPY_OFFLOAD, value: "1"}
        - {name: UCX_TCP_TX_SEG_SIZE, value: 64k}
        - {name: HOME, value: /tmp}
        - {name: USER, value: server}
        - name: VLLM_NIXL_SIDE_CHANNEL_HOST
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
      resources:
        limits: {gpu.intel.com/xe: 1}
      volumeMounts:
        - {name: sockets, mountPath: /run/ucx-ze}
    - name: metrics
      image: IMAGE
      workingDir: /metrics
      command: [sh, -c]
      args:
        - |
          python3 -m http.server 9400 &
          while true; do
              ucx_ze_info --pid all --prometheus >new
              mv new metrics.txt
              sleep 2
          done
      ports:
        - {name: metrics, containerPort: 9400}
      volumeMounts:
        - {name: scratch, mountPath: /metrics}
