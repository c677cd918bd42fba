"""Multi-step forecasts of many series, from a weighted combination of statistical and regression members."""
