"""What happens in which order. Deterministic: see docs/development/ before changing one."""
