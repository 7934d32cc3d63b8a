"""What commands and DAG managers ask of the schedd, and who may ask it."""
