"""What a run records, and how records are matched to calls. Pure."""
