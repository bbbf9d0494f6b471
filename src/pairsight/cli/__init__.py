"""The command line: parse, call, print. Commands import the library late, to keep help fast."""
