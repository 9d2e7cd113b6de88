"""Operations on a fixed set of nodes."""
