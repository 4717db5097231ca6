"""From a photo of a digit to the 28x28 pixels that MNIST has."""
