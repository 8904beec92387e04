"""How well a model predicts: discrimination, calibration, decisions and stability."""
