# Search once. On drift, continue to train the same model, which must be incremental.
#   sail-strategies run strategies/detect_and_increment.yaml
data: ../drift/gradual.yaml
strategy: DetectAndIncrement
pipeline: # Steps by name, in order. scikit-learn and river mix freely.
  impute: sklearn.impute.SimpleImputer
  scale: sklearn.preprocessing.StandardScaler
  model:
    class: river.linear_model.LogisticRegression
    optimizer: {class: river.optim.SGD, lr: 0.1}
grid: # step__parameter: the values to try
  model__l2: [0, 1e-3, 1e-2]
  model__optimizer__lr: [0.03, 0.1]
search: grid
detector: ADWIN
metrics: [Accuracy, ROCAUC]
output: out/detect_and_increment
