"""What stands behind `sparksketch.functions`: the work on Arrow, and the UDFs that carry it."""
