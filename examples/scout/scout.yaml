kind: agent
id: scout
name: Battery scout
goal: Find companies that build home batteries
instructions: Prefer Europe. No consultancies.
budget: {per_day: 20000, per_month: 400000}
---
kind: action
id: companies
type: discovery
config: {sources: ["${FUNDING_FEED}"], draft_type: company, max_drafts: 5}
schedule: daily at 7:00
---
kind: action
id: articles
type: discovery
config: {sources: ["${NEWS_FEED}"], max_drafts: 5}
schedule: daily at 7:30
---
kind: action
id: monday-digest
type: digest
config:
  deliver:
    - slack: {secret: slack-url}
    - email: team@example.com
schedule: mondays at 9:00
