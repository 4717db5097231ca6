"""What is recorded beside a model: its classes, its preparation, its data and its files."""
