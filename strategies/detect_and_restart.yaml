# On drift, search again from scratch, so that even the type of model can change.
#   sail-strategies run strategies/detect_and_restart.yaml
data: ../drift/abrupt.yaml
strategy: DetectAndRestart
pipeline:
  scale: sklearn.preprocessing.StandardScaler
  model: sklearn.linear_model.RidgeClassifier
grid: # A list of grids. A whole step can be a parameter.
  - model: [sklearn.linear_model.RidgeClassifier]
    model__alpha: [0.1, 1, 10]
  - scale: [passthrough]
    model: [sklearn.tree.DecisionTreeClassifier]
    model__max_depth: [3, 6]
search: grid
detector: default
metrics: [Accuracy, F1]
output: out/detect_and_restart
