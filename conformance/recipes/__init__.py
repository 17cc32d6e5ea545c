"""How each golden lake is written, and what it must hold."""
