"""What release 0.1 wrote and offered, which every later release must still honour."""
