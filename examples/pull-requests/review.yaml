kind: agent
id: reviewer
goal: Tell the team which new pull requests need care
model:
  provider: openai
  name: gpt-4o
  url: ${MODEL_URL:-https://api.openai.com/v1}
  api_key: {secret: openai-key}
budget: {usd_per_run: 0.25, usd_per_day: 5}
deliver:
  webhook: {secret: team-url}
---
kind: action
id: review
type: agent
agent: reviewer
config:
  task: For each pull request in the events, say what it changes and what could go wrong.
schedule: manual
hook:
  verify: github
  secret: {secret: github-hook}
  only_if: action == 'opened' && pull_request
