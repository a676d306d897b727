kind: action
id: outreach
type: outreach
config:
  url: ${SERVICES_URL:-http://127.0.0.1:8700}
  cool_off: ${COOL_OFF:-1d}
schedule:
  every: 1w
  input: {query: home batteries}
  max_attempts: 5
  max_duration: 5d
notify:
  - webhook: ${SERVICES_URL:-http://127.0.0.1:8700}/notices
