"""What clusters are called: from their texts, from their features, or by the user."""
