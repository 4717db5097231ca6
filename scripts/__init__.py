"""The command line: flags and printing. One module for each verb."""
