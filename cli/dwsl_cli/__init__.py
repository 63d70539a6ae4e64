"""The dwsl command line: parse, call one library function, print."""
