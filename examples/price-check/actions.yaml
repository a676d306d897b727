kind: action
id: battery-price
type: price-check
config: {url: "${PRICE_URL}", below: 4000}
schedule: {every: 6h, jitter: 10m, timeout: 30s}
