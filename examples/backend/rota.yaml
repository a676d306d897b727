handlers: [letters]
