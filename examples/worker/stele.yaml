services:
  default:
    command: [go, run, ./examples/worker]
    max-concurrent-requests: 4
    max-instances: 8
    max-pending-latency: 500ms
    min-idle-instances: 1
