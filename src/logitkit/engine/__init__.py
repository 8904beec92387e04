"""The engine takes arrays and returns an estimate. It knows no column, option or sentence."""
