"""Looking at records before training on them."""
