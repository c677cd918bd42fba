"""Prediction intervals, cost-based decisions, estimated scores and feature importances."""
