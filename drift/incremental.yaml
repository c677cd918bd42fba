# Three classes, made of clusters that stand still until row 2,500 and then move a little with every row.
#   sail-strategies run drift/incremental.yaml --out out
seed: 0
concepts:
  - generator: RandomRBFDrift
    rows: 2500
    params: &clusters {n_classes: 3, n_features: 10, n_centroids: 8, n_drift_centroids: 8, change_speed: 0}
  - generator: RandomRBFDrift
    rows: 3500
    params: {<<: *clusters, change_speed: 0.003}
