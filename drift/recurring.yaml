# Two rules take turns, changing at rows 1,500, 3,000 and 4,500. A model that remembers recovers faster.
#   sail-strategies run drift/recurring.yaml --out out
seed: 0
noise: 0.1
concepts:
  - &first
    generator: STAGGER
    rows: 1500
    params: {classification_function: 1, balance_classes: true}
  - &second
    generator: STAGGER
    rows: 1500
    params: {classification_function: 2, balance_classes: true}
  - *first
  - *second
