"""Tables of results over recipes and seeds."""
