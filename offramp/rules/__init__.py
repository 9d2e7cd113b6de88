"""Pure decisions. A dry run and a real run ask the same rules."""
