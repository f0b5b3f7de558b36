"""One tree in its user's words: as text, rules, Graphviz, or a row's path."""
