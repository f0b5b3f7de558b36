"""The report on a comparison: one HTML file that needs no network and runs no script."""
