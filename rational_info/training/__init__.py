"""Ways to train that follow from the theory."""
