kind: agent
id: buyer
goal: Keep the workshop in stock
model:
  provider: openai
  name: gpt-4o
  url: ${SERVICES_URL:-http://127.0.0.1:8700}/v1
budget: {usd_per_day: 0.027}
deliver:
  webhook: ${SERVICES_URL:-http://127.0.0.1:8700}/messages
---
kind: action
id: restock
type: agent
agent: buyer
config:
  task: Restock what is running out.
  max_tokens: 500
  mcp:
    supplier:
      url: ${SERVICES_URL:-http://127.0.0.1:8700}/mcp
      allow: [low_stock, quote]   # any other tool, such as `order`, waits for approval
schedule:
  every: 1d
  max_attempts: 5
  max_duration: 3d
notify:
  - webhook: ${SERVICES_URL:-http://127.0.0.1:8700}/notices
