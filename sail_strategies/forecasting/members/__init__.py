"""The forecasting methods whose outputs the forecaster combines."""
