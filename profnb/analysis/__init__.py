"""One module per question: SQL over the model, answered as a DataFrame."""
