"""Fit a family to designs. This layer knows neither frames nor scikit-learn.

Each part imports only from those before it, and ``fitting`` runs them in order:

- ``optimiser``: Newton's method for a stack of functions. It knows no statistics.
- ``likelihood``: a family's log-likelihood summed over rows, and its quadrature over a random intercept.
- ``problem``: what is maximised, in well-conditioned coordinates, with its penalties, priors and boundaries.
- ``maximum``: where to start, and how many starts it takes to find the highest maximum.
- ``strength``: how much to smooth, whether a prior is needed, and how wide it is.
- ``record``: the ``Fit`` that the other layers read, and the statistics in it.
- ``refitting``: resamples, nested models and profiles.
- ``selection``: the Gaussian mixed model with SCAD, on cross-products.
"""
