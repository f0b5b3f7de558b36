"""keyaki timed beside its peers. See docs/benchmarks.md."""
