# From row 2,500, rows come from a new rule more and more often, until by row 4,000 all of them do.
#   sail-strategies run drift/gradual.yaml --out out
seed: 0
noise: 0.1
concepts:
  - generator: Mixed
    rows: 2500
    params: {classification_function: 0}
  - generator: Mixed
    rows: 3500
    transition: 1500
    params: {classification_function: 1}
