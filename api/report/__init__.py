"""A result as people see it: the page, the plots and the closing lines."""
