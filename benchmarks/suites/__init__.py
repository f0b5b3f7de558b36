"""Each module here is a suite, with a `run(options)`."""
