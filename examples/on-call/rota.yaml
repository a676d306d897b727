project: billing
