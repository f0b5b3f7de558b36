"""Training and predicting on a Dask cluster. Only `entry` may be imported without Dask."""
