"""One reader for each form of dataset."""
