"""The steps in order: prepare the data, estimate, draw conclusions; and score new rows."""
