"""From any source of labelled images to batches of pixels, through one decoder and one label mapping."""
