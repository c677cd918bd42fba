# Friedman's function of ten inputs. At row 3,000 the inputs swap roles.
#   sail-strategies run drift/regression.yaml --out out
seed: 0
concepts:
  - generator: Friedman
    rows: 3000
  - generator: FriedmanDrift
    rows: 3000
    params: {drift_type: gra, position: [0, 3000]} # The swapped function, for all of these rows.
