"""Reading CSV and Parquet files in batches. Importing these modules imports DuckDB."""
