"""The machine on which Offramp itself runs: its folders, processes and programs."""
