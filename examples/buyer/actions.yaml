kind: agent
id: buyer
goal: Keep the workshop in stock
budget: {usd_per_day: 0.025}
---
kind: action
id: restock
type: restock
agent: buyer
config:
  url: ${SERVICES_URL:-http://127.0.0.1:8700}
schedule:
  every: 1d
  max_attempts: 5
  max_duration: 3d
notify:
  - webhook: ${SERVICES_URL:-http://127.0.0.1:8700}/notices
