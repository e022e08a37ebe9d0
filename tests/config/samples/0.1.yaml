# Every field of release 0.1. Later releases must read this file as it is.
preset: default
deadline: 1m 30s
attempt_timeout: 5s
idle_timeout: 45s
upload_stall_timeout: 20s
repeatable: false
idempotent: [/shop.Shop/GetItem, /v1/search]
grpc_codes: [UNAVAILABLE, 10]
idempotency_keys:
  header: X-Request-Key
  methods: [POST, PUT]
  quoted: true
retry:
  max_retries: 5
  max_throttled_retries: 7
  max_server_delay: 40s
  replay_cap: 1 MiB
  buffer_responses: 64 KiB
  backoff:
    base: 250ms
    factor: 1.5
    cap: 4s
    jitter: 20%
  budget:
    per_success: 0.25
    reserve: 40
    per_second: 2
circuit_breaker:
  consecutive_failures: 8
  failure_rate: 0.5
  slow_calls:
    threshold: 2s
    rate: 75%
  window: 50 calls
  minimum_calls: 12
  open_for:
    first: 1s
    longest: 30s
  probes: 2
  probe_timeout: 3s
  close_after: 4
rate_limit:
  rate: 50/s
  burst: 10
  also:
    - rate: 40,000 per minute
      burst: 8000
      unit: tokens
  unkeyed: false
  max_wait: 15s
  max_queue: 500
  follow_server: false
concurrency_limit:
  limit: 64
  adaptive: true
  max_wait: 750ms
  max_queue: 128
hedge:
  after: p99
  budget:
    per_success: 0.125
    reserve: 6
fallback:
  status: 200
  content_type: application/json
  body: '{"items": []}'
dependencies:
  api.example.com:
    preset: llm
    idempotency_keys: false
    retry:
      budget: unlimited
      backoff:
        jitter: decorrelated
    circuit_breaker:
      window: 10s
      open_for: 5s
    rate_limit:
      rate: unlimited
      also: []
    concurrency_limit: false
    hedge:
      after: 50ms
    fallback: false
