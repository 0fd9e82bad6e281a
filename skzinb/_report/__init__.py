"""Covariances and summaries of a fit record. This layer does not know which family it has."""
