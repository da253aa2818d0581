"""Serve a local stand-in for Flickr and Commons, on loopback."""
