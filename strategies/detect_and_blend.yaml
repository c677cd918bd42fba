# The default: several built-in models, weighted by how well each has done lately. It needs no settings.
#   sail-strategies run strategies/detect_and_blend.yaml
#   sail-strategies run YOUR.csv --target COLUMN --config strategies/detect_and_blend.yaml
data:
  path: ../drift/recurring.yaml # Relative to this file. A CSV, JSON Lines or Parquet file also needs `target`.
  batch_size: 100
strategy: DetectAndBlend
metrics: [Accuracy, MacroF1] # The first drives the search.
seed: 0
output: out/detect_and_blend # Relative to where the command runs.
