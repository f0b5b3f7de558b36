"""From what users have (files, frames, arrays) to what learners need (features and bins)."""
