"""Robust covariances and summaries of a fitted model. This layer does not know which family it has."""
