# Rules for Prometheus, on the metrics of ucx_ze_info --pid all --prometheus
groups:
  - name: ucx-ze
    rules:
      - alert: GpuTransfersAreNotDirect
        expr: |
          rate(ucx_ze_bytes_total{path="relayed"}[5m]) > 0
          or rate(ucx_ze_staged_bytes_total{reason="fault"}[5m]) > 0
        annotations:
          summary: Process {{ $labels.pid }} of {{ $labels.host }} copies GPU data by a slow path.
          description: ucx_ze_info --pid all, run there, gives the cause and the remedy.
      - alert: GpuTransfersFail
        expr: rate(ucx_ze_failed_operations_total[5m]) > 0
        annotations:
          summary: Transfers of process {{ $labels.pid }} of {{ $labels.host }} fail ({{ $labels.cause }}).
      - alert: GpuPluginIsNotLoaded
        expr: ucx_ze_processes == 0
        for: 30m
        annotations:
          summary: No process of {{ $labels.instance }} has the plugin open.
