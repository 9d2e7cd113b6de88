"""Other people's programs: hooks, and whatever creates and destroys machines."""
