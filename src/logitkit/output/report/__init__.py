"""Results for people and programs: the summary, JSON, a paper's table and the report."""
