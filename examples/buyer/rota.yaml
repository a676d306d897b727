handlers: [buyer]
