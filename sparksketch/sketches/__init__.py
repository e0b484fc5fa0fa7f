"""One algorithm a module. Nothing here imports Spark."""
