"""The whole system under seeded trouble: the product's rules, on a cluster made of plain data."""
