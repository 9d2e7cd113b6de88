"""Operations on a NodeGroup."""
