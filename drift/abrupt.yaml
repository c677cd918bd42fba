# The rule changes from one row to the next, at rows 2,000 and 4,000.
#   sail-strategies run drift/abrupt.yaml --out out
seed: 0
noise: 0.1 # The share of rows that get the label of some other row.
concepts: # Any of river.datasets.synth's generators, with its own parameters.
  - generator: Sine
    rows: 2000
    params: {classification_function: 0, has_noise: true}
  - generator: Sine
    rows: 2000
    params: {classification_function: 1, has_noise: true}
  - generator: Sine
    rows: 2000
    params: {classification_function: 2, has_noise: true}
