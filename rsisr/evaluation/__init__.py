"""Scores of a model or a result, always beside cubic and the best linear filter."""
