"""Everything that reads the user's Redis: records, changes, expiry and samples."""
