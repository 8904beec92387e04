"""From files, frames and arrays to untyped cells, and from predictions to CSV."""
