refund: Does the customer want a refund?
team:
  type: choice
  instructions: Which team should handle this?
  criteria: [billing, shipping, technical]
