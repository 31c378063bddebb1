"""From a table's cells to plain numbers: units, tails, categories and gaps."""
