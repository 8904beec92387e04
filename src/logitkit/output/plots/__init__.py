"""The drawing of the plots that any model can have. `logitkit.plots` is the public way in."""
