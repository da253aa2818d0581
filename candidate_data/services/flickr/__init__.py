"""The Flickr client."""
