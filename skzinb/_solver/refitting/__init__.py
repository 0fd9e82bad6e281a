"""Fits for inference: resamples, nested models and profiles."""
