# Another engine's workflow. Rota reads only `id`, `description` and `schedule`.
id: daily-sales
description: Load yesterday's orders into the warehouse
schedule:
  cron: "30 2 * * *"
  timezone: Europe/Berlin
  input: {region: emea}
steps:
  - run: extract orders
  - run: load warehouse.sales
