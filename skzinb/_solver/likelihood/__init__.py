"""A family's log-likelihood, summed over rows."""
