"""The kinds of work that a maintenance does, each with its checks, its steps and its proof."""
