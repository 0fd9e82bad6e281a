"""From frames and formulas to design matrices. This layer never sees y."""
