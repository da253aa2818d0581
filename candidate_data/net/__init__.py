"""Rate-limited HTTP with retries and an address filter."""
