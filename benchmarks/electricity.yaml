# Six logistic regressions, searched again on each drift.
#   sail-strategies run elec.csv.gz --target target --config benchmarks/electricity.yaml --out out
strategy: DetectAndWarmStart
pipeline:
  impute: sklearn.impute.SimpleImputer
  scale: river.preprocessing.StandardScaler
  model:
    class: river.linear_model.LogisticRegression
    optimizer: {class: river.optim.SGD, lr: 0.1}
grid:
  model__l2: [0.0, 0.001, 0.01]
  model__intercept_lr: [0.01, 0.1]
