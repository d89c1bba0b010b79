queue:
- name: default
  rate: 5/s

- name: mail
  rate: 30/m
  bucket_size: 10
  max_concurrent_requests: 2
  target: backend
  mode: push
  retry_parameters:
    task_retry_limit: 7
    task_age_limit: 1.5d
    min_backoff_seconds: 0.25
    max_backoff_seconds: 200
    max_doublings: 0

# Held until the migration is done.
- name: reports
  rate: 0
