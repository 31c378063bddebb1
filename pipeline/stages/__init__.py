"""The stages that every method shares."""
