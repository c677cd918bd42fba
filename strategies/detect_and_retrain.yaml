# Search once. On drift, fit the model from scratch on the rows since the change. It works with any model.
#   sail-strategies run strategies/detect_and_retrain.yaml
data: ../drift/abrupt.yaml
strategy: DetectAndRetrain
pipeline: sklearn.tree.DecisionTreeClassifier # A single estimator needs no step name.
grid:
  max_depth: [3, 5, 8, null]
  min_samples_leaf: {low: 2, high: 32, num: 5, log: true} # A range: 2, 4, 8, 16, 32.
search:
  method: pattern
  data_size: 1000 # Rows for one search.
detector: # Any river detector, with its own parameters.
  class: ADWIN
  delta: 1e-2
metrics: Accuracy
output: out/detect_and_retrain
