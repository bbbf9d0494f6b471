"""What a user holds: a loaded run that predicts, assesses and searches."""
