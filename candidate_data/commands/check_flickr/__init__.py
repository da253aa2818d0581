"""Test the crawler's assumptions against Flickr, with your key, in about fifteen calls."""
