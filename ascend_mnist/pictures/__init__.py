"""From files to pixels and labels. Nothing here imports TensorFlow."""
