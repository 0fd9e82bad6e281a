"""How strong the smoothing and the priors are, as the data choose."""
