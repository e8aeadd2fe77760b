"""Users' files and our stores, as records."""
