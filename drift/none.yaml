# Nothing changes, so every alarm is a false one.
#   sail-strategies compare drift/none.yaml --detector default,DDM,EDDM
seed: 0
concepts:
  - generator: SEA
    rows: 6000
    params: {variant: 0, noise: 0.1}
