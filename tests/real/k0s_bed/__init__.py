"""A real k0s cluster on one Linux host, on machines that run systemd. See docs/real-bed.md."""
