"""The migrations of Surfaces' index bookkeeping."""
