"""Adapts the user's scikit-learn and river estimators to the `Learner` interface."""
