"""What the lab tests are run with: a world to stage things in, and a referee to judge them."""
