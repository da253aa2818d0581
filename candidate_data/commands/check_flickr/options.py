from candidate_data.options import option
from candidate_data.services.options import ServiceOptions
from candidate_data.settings import PipelineOptions


class CheckFlickrOptions(ServiceOptions, PipelineOptions):
    tag: str = option("German shepherd", "A tag with over 4,500 photos.", is_in_pipeline=False)
