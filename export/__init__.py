"""The four formats, and the command that writes them again."""
