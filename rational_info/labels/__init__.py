"""Information per label: the function, the losses and the metric."""
