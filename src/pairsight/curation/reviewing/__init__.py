"""A local page on which a person accepts or corrects labels, and the table that comes of it."""
