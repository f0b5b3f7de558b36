"""Tables in files.

    path ─opening→ Source ─batches→ cells ─┬─whole→  one frame, each column typed from all its cells
                                           └─stream→ frame after frame, typed by a model's schema

`options` and `read` are imported at start-up, so they import no library for files.
"""
