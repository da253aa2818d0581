"""Search Flickr or Commons by keyword, and download the results. Run it again to resume."""
