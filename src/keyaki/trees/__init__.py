"""Growing trees, storing them and predicting with them."""
