# On drift, search again on the rows since the change, starting from the best settings so far.
#   sail-strategies run strategies/detect_and_warm_start.yaml
data: ../drift/regression.yaml
strategy: DetectAndWarmStart
pipeline:
  scale: sklearn.preprocessing.StandardScaler
  expand: sklearn.preprocessing.PolynomialFeatures
  model: sklearn.linear_model.Ridge
grid:
  expand__degree: [1, 2]
  model__alpha: {low: 1e-3, high: 1e3, num: 7, log: true}
search:
  method: bayes
  params: {n_iter: 8} # The search's own parameters.
metrics: [MAE, RMSE, R2]
output: out/detect_and_warm_start
