"""The scripts behind `./dev`. They run on the system's Python and use only its standard library."""
