"""Follow the training loop: steps, losses, parameters and modules."""
