cron:
- description: "daily summary"
  url: /tasks/summary?full=1
  schedule: every 24 hours

- description: Monday's mail
  url: /mail/weekly
  schedule: every monday 09:00
  timezone: Australia/NSW
  target: backend
  retry_parameters:
    job_retry_limit: 5
    min_backoff_seconds: 2.5
    max_doublings: 5
