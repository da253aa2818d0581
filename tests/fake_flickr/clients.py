import flickrapi


def make_flickr_client(endpoint, file_format="parsed-json"):
    flickr = flickrapi.FlickrAPI("key", "secret", format=file_format, store_token=False)
    flickr.REST_URL = endpoint
    return flickr
