"""From files, frames and arrays to typed columns."""
