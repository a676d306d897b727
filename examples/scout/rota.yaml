project: scouting
defaults:
  agent: scout
  schedule: {timezone: Europe/Berlin}
  notify: {slack: {secret: slack-url}}
