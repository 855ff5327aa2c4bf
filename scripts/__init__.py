"""Commands for developers. They need only the standard library."""
