"""Operations on one node, and the steps that they share."""
