"""What happens in which order. Deterministic: see docs/development.md before changing one."""
