"""What a question reads: a DataFrame, Parquet folders or a table, and the files behind it."""
