"""scikit-learn's contract around the solver. This layer never sees a derivative."""
