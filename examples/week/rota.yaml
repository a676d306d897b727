handlers: [shop]
