"""Starts TensorFlow, and hides what differs between its versions."""
