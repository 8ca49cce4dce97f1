"""Charts: a DataFrame in, a plain plotly Figure out."""
