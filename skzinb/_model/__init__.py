"""A fitted model as the later layers see it: how it reads rows, predicts and scores them, and its covariance."""
