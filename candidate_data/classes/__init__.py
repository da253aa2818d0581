"""Class lists and their keywords."""

from candidate_data.classes.keywords import to_flickr_tag, to_tiny_images_word
from candidate_data.classes.loading import ClassList, load_classes

__all__ = ["ClassList", "load_classes", "to_flickr_tag", "to_tiny_images_word"]
