project: analytics
defaults:
  type: webhook
  config:
    url: "${ENGINE_URL}/workflows/{id}/run"
