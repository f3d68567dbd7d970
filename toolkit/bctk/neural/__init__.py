"""Device choice and the training loop that torch plugins share."""
