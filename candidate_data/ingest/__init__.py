"""From a SOURCE to stored rows, with URL downloads and takedowns."""
