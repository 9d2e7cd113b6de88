"""The local machine's folders and processes, and the programs that Offramp installs on it."""
