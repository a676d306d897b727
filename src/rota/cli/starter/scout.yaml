kind: agent
id: scout
name: Battery scout
goal: Find companies that build home batteries for storing solar energy
instructions: Prefer Europe. No consultancies.
