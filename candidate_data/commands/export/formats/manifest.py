from candidate_data.commands.export.formats.base import FormatWriter


class Writer(FormatWriter):
    def prepare_export(self) -> None:
        if self.snapshot.kind == "image":
            url_count = len(self.rows) - self.rows["url"].null_count
            self.card_note = (
                f"There are no pixels here. {url_count:,} rows have a `url`, and `source_sha256` "
                "is the hash of what it served.\n`candidate-data import` of this folder downloads "
                "them, and reports those that are gone or changed."
            )
