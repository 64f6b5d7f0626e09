"""The migrations of people's grants and sign-in records."""
