"""Give several classes one label."""
