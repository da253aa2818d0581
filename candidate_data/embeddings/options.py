from candidate_data.options import SeedOptions, option


class EmbeddingOptions(SeedOptions):
    embed: str | None = option(
        None, "The pretrained encoder. Default: dinov2-small, or distilbert for text.", "MODEL"
    )
    embed_size: int | None = option(
        None, "Its input size. Default: 154 px, or 128 tokens of text.", ge=8, le=1024
    )
