kind: pool
id: billing-api
rate: ${BILLING_RATE:-50/s}
---
kind: action
id: bill-customers
type: bill-customers
schedule: 0 6 1 * *
config:
  url: ${BILLING_URL:-http://127.0.0.1:8701}
  deliver:
    - webhook: ${BILLING_URL:-http://127.0.0.1:8701}/reports
