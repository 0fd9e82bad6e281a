"""Maximise likelihoods of families on matrices. This layer never sees pandas or scikit-learn."""
