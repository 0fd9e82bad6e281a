"""The stored state of an estimator: a versioned dict of arrays and text that names nothing private."""
