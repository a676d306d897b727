handlers: [outreach]
