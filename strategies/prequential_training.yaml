# Search once, then train the whole pipeline on every batch. Every step must be incremental.
#   sail-strategies run strategies/prequential_training.yaml
data:
  path: ../drift/gradual.yaml
  batch_size: 50
  delay: 200 # Each label arrives 200 rows late.
strategy: PrequentialTraining
pipeline:
  scale: river.preprocessing.StandardScaler
  model: river.linear_model.LogisticRegression
grid:
  model__optimizer:
    - {class: river.optim.SGD, lr: 0.05}
    - {class: river.optim.Adam, lr: 0.01}
search: grid
metrics: [Accuracy, LogLoss]
output: out/prequential_training
