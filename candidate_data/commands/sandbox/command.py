import ssl
from pathlib import Path

import numpy as np

from candidate_data.classes import load_classes
from candidate_data.commands.declaration import command
from candidate_data.commands.sandbox.options import SandboxOptions
from candidate_data.commands.sandbox.result import RunningSandbox
from candidate_data.dataset import Dataset
from candidate_data.dataset.files import hash_file
from candidate_data.errors import InputError
from candidate_data.fake_flickr import Catalogue, Faults, Sandbox, draw_photos
from candidate_data.images import from_pixels, to_portable_file
from candidate_data.ingest.options import DEFAULT_CLASSES
from candidate_data.readers import Columns, Item, Source
from candidate_data.settings import SourceOptions


@command(SandboxOptions)
def sandbox(dataset: Dataset, options: SandboxOptions) -> RunningSandbox:
    faults, checksums = Faults.from_switches(options.faults), {}
    if options.table:
        if options.test_out or options.cifar_out:
            raise InputError("--test-out and --cifar-out need drawn images. Omit the SOURCE.")
        catalogue = _build_catalogue(options)
    else:
        keywords = {spec.name: spec.keywords for spec in load_classes(DEFAULT_CLASSES).classes}
        drawn = draw_photos(
            keywords, photos=options.photos, test_images=options.test_images, seed=options.seed
        )
        catalogue = drawn.catalogue
        if options.test_out:
            drawn.write_test_set(options.test_out)
        if options.cifar_out:
            checksums = {p.name: hash_file(p) for p in drawn.write_as_cifar10_1(options.cifar_out)}
    tls = _create_tls_context(options.certificate) if options.certificate else None
    server = Sandbox(catalogue, faults, port=options.port, tls=tls)
    endpoints = server.endpoint, server.commons_endpoint
    return RunningSandbox(*endpoints, len(catalogue), checksums, server)


def _build_catalogue(options: SandboxOptions) -> Catalogue:
    sources = options.pipeline.resolve(SourceOptions, "sources")
    source = Source.from_spec(options.table or "", "train", sources)
    contents = source.read_contents(Columns(keyword=options.keyword_column))
    items = [item for item in contents.iter_items() if item.image is not None]
    if not items:
        raise InputError(f"{source.name} holds no images to serve.")
    tags = [item.keywords or tuple(filter(None, [item.label])) for item in items]
    return Catalogue(tags, lambda photo: _read_image_bytes(items[photo]))


def _read_image_bytes(item: Item) -> bytes:
    if isinstance(item.image, np.ndarray):
        return to_portable_file(from_pixels(item.image).data)[0]
    return item.image.read_bytes() if isinstance(item.image, Path) else item.image or b""


def _create_tls_context(certificate: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate)
    except OSError:
        raise InputError(f"{certificate} must be a PEM file with a key and certificate.") from None
    return context
