"""Opens each kind of model file."""
