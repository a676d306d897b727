project: billing
handlers: [billing]
