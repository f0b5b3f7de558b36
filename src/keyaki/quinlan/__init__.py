"""Quinlan's trees, ID3 (1986) and C4.5 (1993), which give each category a branch of its own."""
