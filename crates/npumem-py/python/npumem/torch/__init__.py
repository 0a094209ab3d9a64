"""PyTorch on npumem: will a step fit, make it fit, and run it on our pool."""
