handlers: [restock]
---
{kind: agent, id: buyer, budget: {usd_per_day: 1}}
---
{kind: action, id: restock, type: restock, agent: buyer, schedule: weekdays at 9:00}
