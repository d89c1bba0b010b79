services:
  default:
    command: [go, run, ./examples/worker]
    projects: [p] # where it keeps its records
    max-concurrent-requests: 4
    max-instances: 8
    max-pending-latency: 500ms
    min-idle-instances: 1
