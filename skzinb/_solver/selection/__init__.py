"""The Gaussian mixed model with SCAD selection, on cross-products."""
