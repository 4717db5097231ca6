"""One thin module for each command. Flags and printing live here."""
