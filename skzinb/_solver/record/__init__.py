"""The record of a fit, and the statistics in it."""
