id: weekly-churn
description: Score each account's risk of leaving
schedule:
  cron: "0 6 * * 1"
  jitter: 10m
steps:
  - run: score accounts
