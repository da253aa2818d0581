"""A local simulation of Flickr and Wikimedia Commons. It shares no code with the crawler."""

from candidate_data.fake_flickr.catalogue import Catalogue
from candidate_data.fake_flickr.drawn import draw_photos
from candidate_data.fake_flickr.faults import Faults
from candidate_data.fake_flickr.server import Sandbox

__all__ = ["Catalogue", "Faults", "Sandbox", "draw_photos"]
