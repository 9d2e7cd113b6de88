"""This machine: its folders, its processes and the programs that Offramp installs on it."""
