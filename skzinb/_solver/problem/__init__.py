"""What is maximised: its coordinates, penalties, priors and boundaries."""
