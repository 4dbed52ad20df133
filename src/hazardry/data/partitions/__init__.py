"""Data that is read one partition at a time: large Parquet files and Dask data frames."""
