kind: action
id: invoices
type: webhook
config: {url: "${BILLING_URL}/invoices"}
schedule:
  every: 1h
  max_attempts: 1
---
kind: action
id: reminders
type: webhook
config: {url: "${BILLING_URL}/reminders"}
schedule: daily
