handlers: [price_check]
