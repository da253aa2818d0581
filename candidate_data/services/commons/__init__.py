"""The Wikimedia Commons client."""
