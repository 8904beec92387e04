"""What is written for a reader or for another program: summaries, pages, plots, SQL and ONNX."""
