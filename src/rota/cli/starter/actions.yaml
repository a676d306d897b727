# An interval runs at once, and then keeps its rhythm. For a time of day, write
#   schedule: {cron: "0 9 * * 1-5", timezone: Europe/Berlin}
# and see what it means with: rota next "0 9 * * 1-5" --timezone Europe/Berlin

kind: action
id: discover
agent: scout
type: discovery
schedule: daily
config:
  # Files in this folder, or the URLs of RSS, Atom and JSON feeds.
  sources: [feeds/energy-news.xml, feeds/startups.xml]
  draft_type: company
  max_drafts: 5
---
kind: action
id: digest
agent: scout
type: digest
schedule: daily
---
kind: action
id: report
agent: scout
type: report
schedule: weekly
---
kind: action
id: cleanup
agent: scout
type: cleanup
schedule: weekly
config:
  archive_after: 30d
