kind: agent
id: shop
goal: Keep the shop's prices and stock right
model:
  provider: openai
  name: gpt-4o
  url: ${SERVICES_URL:-http://127.0.0.1:8700}/v1
budget: {usd_per_run: 0.03, when_spent: ask}
deliver:
  webhook: ${SERVICES_URL:-http://127.0.0.1:8700}/phone
notify:
  webhook: ${SERVICES_URL:-http://127.0.0.1:8700}/phone   # or Slack, or mail
---
kind: action
id: prices
type: agent
agent: shop
config:
  task: Check the prices at ${SERVICES_URL:-http://127.0.0.1:8700}/prices
  tools: [fetch]
  max_tokens: 500
schedule: 0 8 * * *
---
kind: action
id: restock
type: restock
agent: shop
schedule: 0 10 * * mon-fri
---
kind: action
id: offers
type: offers
agent: shop
schedule: 0 12 * * sat
expect: {result: sent}
