# Search from scratch at a fixed interval, without a detector. It suits continuous drift.
#   sail-strategies run strategies/periodic_restart.yaml
data: ../drift/incremental.yaml
strategy: PeriodicRestart
pipeline: sklearn.neighbors.KNeighborsClassifier
grid:
  n_neighbors: [3, 9, 27]
search:
  method: grid
  data_size: 750 # Rows for one search, and so also the interval.
metrics: [Accuracy, MacroF1]
output:
  folder: out/periodic_restart
  probabilities: true
