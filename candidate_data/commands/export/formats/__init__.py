"""The registry of export formats. `export --help` reads it, so it imports none of them."""

# Each name is a module of this package, whose class `Writer` subclasses `base.FormatWriter`.
FORMATS = {
    "manifest": "no pixels",
    "hf": "Parquet shards for Hugging Face",
    "webdataset": "tar shards",
    "folder": "one directory for each class",
    "npz": "NumPy arrays",
}
