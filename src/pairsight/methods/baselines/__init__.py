"""The methods that the two papers compare with, one to a file."""
