"""One package for each question that users ask, with its analyses, derived tables, charts and views."""
