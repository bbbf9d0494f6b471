"""Reading, checking, splitting and sampling labelled images."""
