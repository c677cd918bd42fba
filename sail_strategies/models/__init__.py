"""One interface over scikit-learn and river, the built-in portfolio, and the blend."""
